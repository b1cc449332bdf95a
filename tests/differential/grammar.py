"""Makes random queries from the rules in expressions.txt and queries.txt.

A rule begins with `[name]`, and each line below it is one choice. An indented line continues the one before.

| Written       | Means                                                                                         |
|---------------|-----------------------------------------------------------------------------------------------|
| `3* text`     | A choice that is three times as likely                                                        |
| `{a;b;}`      | One of these, here perhaps nothing                                                            |
| `@name`       | A choice from that rule                                                                       |
| `@name1`      | The same choice wherever it is repeated in this line                                          |
| `@T`, `@K`    | One type for this line: any scalar one, or one that can be a key (no FLOAT64)                 |
| `[name.leaf]` | Makes `name` a type. These are its choices once the depth is used up, and now and then before |
"""

import re
from pathlib import Path
from random import Random

KEY_TYPES = ["int", "int", "str", "str", "num", "bool", "date", "datetime", "time", "timestamp", "bytes"]
SCALAR_TYPES = [*KEY_TYPES, "float", "float"]

ALTERNATIVES = re.compile(r"\{([^{}]*;[^{}]*)\}")
REFERENCE = re.compile(r"@([a-z_]+(?:\.leaf)?)(\d?)")
QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
BRACKETED = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")


def read_rules() -> dict[str, list[str]]:
    rules: dict[str, list[str]] = {}
    for file in ["expressions.txt", "queries.txt"]:
        text = Path(__file__).with_name(file).read_text(encoding="utf-8")
        choices: list[str] = []
        for line in re.sub(r"\n +", " ", text).splitlines():
            if heading := re.fullmatch(r"\[([a-z_.]+)\]", line):
                choices = rules.setdefault(heading[1], [])
            elif weighted := re.fullmatch(r"(\d+)\* (.*)", line):
                choices.extend([weighted[2]] * int(weighted[1]))
            elif line and not line.startswith("#"):
                choices.append(line)
    return rules


RULES = read_rules()


def as_operand(sql: str) -> str:
    """Adds parentheses only around operators, to keep queries easy to read."""
    outline = QUOTED.sub("", sql)
    while BRACKETED.search(outline):
        outline = BRACKETED.sub("", outline)
    return sql if re.fullmatch(r"[\w.]* ?", outline) else f"({sql})"


def expand(random: Random, name: str, depth: int, is_outermost: bool = True) -> str:
    if f"{name}.leaf" not in RULES:
        return fill(random, random.choice(RULES[name]), depth, is_outermost)
    if depth == 0 or (not is_outermost and random.random() < 0.4):
        return as_operand(fill(random, random.choice(RULES[f"{name}.leaf"]), 0, False))
    if name in SCALAR_TYPES and random.random() < 0.15:
        line = random.choice(RULES["generic"]).replace("@T", f"@{name}")
    else:
        line = random.choice(RULES[name])
    return as_operand(fill(random, line, depth - 1, False))


def fill(random: Random, line: str, depth: int, is_outermost: bool) -> str:
    while ALTERNATIVES.search(line):
        line = ALTERNATIVES.sub(lambda found: random.choice(found[1].split(";")), line)
    if ";" in line:
        raise ValueError(f"The braces do not pair up, or hold braces of SQL's own: {line}")
    line = line.replace("@T", f"@{random.choice(SCALAR_TYPES)}").replace("@K", f"@{random.choice(KEY_TYPES)}")
    repeated: dict[str, str] = {}

    def choose(found: re.Match[str]) -> str:
        if not found[2] or found[0] not in repeated:
            repeated[found[0]] = expand(random, found[1], depth, is_outermost)
        return repeated[found[0]]

    return REFERENCE.sub(choose, line)


def query(seed: int, number: int) -> str:
    """Each query has its own generator, so a longer run begins with the queries of a shorter one."""
    random = Random(f"{seed}/{number}")
    if random.random() < 0.6:
        return expand(random, "expression_query", random.choice([1, 1, 1, 1, 2, 2, 3]))
    return expand(random, "query", random.choice([0, 0, 0, 1, 1, 2]))
