"""What a query gave, in a form that both engines share, and how two answers are compared."""

import json
import math
from dataclasses import dataclass
from typing import Any


@dataclass
class Answer:
    """Columns are `name TYPE`, in GoogleSQL's words. In rows, arrays are lists and structs are tuples."""

    columns: list[str]
    rows: list[tuple[Any, ...]]


@dataclass
class Failure:
    message: str


def json_value(text: str) -> str:
    """One spelling for each JSON value, since a JSON column keeps neither spaces nor the order of keys."""

    def number(digits: str) -> float | int:
        value = float(digits)
        return int(value) if value.is_integer() else value

    try:
        return json.dumps(json.loads(text, parse_float=number), sort_keys=True, ensure_ascii=False)
    except ValueError:
        return f"not JSON: {text}"


def has_null_element(value: Any) -> bool:
    if isinstance(value, list) and None in value:
        return True
    return isinstance(value, list | tuple) and any(map(has_null_element, value))


def is_same(left: Any, right: Any) -> bool:
    if isinstance(left, float) and isinstance(right, float):
        # The absolute bound is for results that cancel to zero, such as a covariance.
        return (math.isnan(left) and math.isnan(right)) or math.isclose(left, right, rel_tol=1e-9, abs_tol=1e-12)
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(is_same, left, right))
    return bool(left == right)


def difference(expected: Answer, actual: Answer) -> str | None:
    """The first way in which the answers differ. Rows may come in any order."""
    extra = list(actual.rows)
    missing = []
    for row in expected.rows:
        place = next((place for place, other in enumerate(extra) if is_same(row, other)), None)
        if place is None:
            missing.append(row)
        else:
            del extra[place]
    if missing and extra:
        # Most queries begin with a key, which tells the row that was meant.
        partner = next((row for row in extra if is_same(row[0], missing[0][0])), extra[0])
        return f"expected the row {missing[0]}, got {partner}"
    if missing:
        return f"the row {missing[0]} is missing"
    if extra:
        return f"the row {extra[0]} is extra"
    if expected.columns != actual.columns:
        return "only the columns' names or types differ"
    return None
