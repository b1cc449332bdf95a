"""Answers from downriver: each query is a table of a temporary Dataform project."""

import json
import os
import subprocess
import tempfile
from datetime import date, time
from pathlib import Path
from typing import Any

import duckdb

from answers import Answer, Failure, json_value
from tables import DATASET, TABLES

# Any other type keeps DuckDB's name, and so differs: a narrower number would overflow in a later action.
TYPE_NAMES = {
    "BIGINT": "INT64",
    "DOUBLE": "FLOAT64",
    "DECIMAL(38,9)": "NUMERIC",
    "VARCHAR": "STRING",
    "BLOB": "BYTES",
    "BOOLEAN": "BOOL",
    "TIMESTAMP": "DATETIME",
    "TIMESTAMP WITH TIME ZONE": "TIMESTAMP",
}

# So that no run can find an account in a cloud.
NO_CREDENTIALS = {"GOOGLE_APPLICATION_CREDENTIALS": "/nonexistent.json", "AWS_EC2_METADATA_DISABLED": "true"}


def type_name(kind: Any) -> str:
    if kind.id == "list":
        return f"ARRAY<{type_name(kind.children[0][1])}>"
    if kind.id == "struct":
        return f"STRUCT<{', '.join(f'{name} {type_name(field)}' for name, field in kind.children)}>"
    return TYPE_NAMES.get(str(kind), str(kind))


def decode(value: Any, kind: Any) -> Any:
    if kind.id == "list":
        # BigQuery stores a NULL array as an empty one.
        return [decode(element, kind.children[0][1]) for element in value or []]
    if value is None:
        return None
    if kind.id == "struct":
        parts = value.values() if isinstance(value, dict) else value
        return tuple(decode(part, field) for part, (_, field) in zip(parts, kind.children, strict=True))
    if str(kind) == "JSON":
        return json_value(value)
    return value.isoformat() if isinstance(value, date | time) else value


def read(connection: Any, name: str) -> Answer | Failure:
    try:
        table = connection.sql(f"FROM {DATASET}.{name}")
        # The client needs another package for times with zones, so they are read as times in UTC.
        casts = [
            f"#{place}::{str(kind).replace(' WITH TIME ZONE', '')}" if "TIME ZONE" in str(kind) else f"#{place}"
            for place, kind in enumerate(table.types, 1)
        ]
        rows = connection.sql(f"SELECT {', '.join(casts)} FROM {DATASET}.{name}").fetchall()
    except duckdb.Error as error:
        return Failure(f"the table cannot be read: {error}")
    columns = [f"{column} {type_name(kind)}" for column, kind in zip(table.columns, table.types, strict=True)]
    return Answer(columns, [tuple(map(decode, row, table.types)) for row in rows])


def write_project(folder: Path, queries: list[str]) -> None:
    def publish(name: str, sql: str, inputs: list[str]) -> str:
        return f"publish('{name}', {json.dumps({'type': 'table', 'dependencies': inputs})}).query({json.dumps(sql)});\n"

    actions = [publish(name, sql, []) for name, sql in TABLES.items()]
    for place, sql in enumerate(queries):
        actions.append(publish(f"q{place}", sql, [name for name in TABLES if f"{DATASET}.{name}" in sql]))
    (folder / "definitions").mkdir()
    (folder / "definitions/queries.js").write_text("".join(actions))
    settings = f"defaultProject: test\ndefaultLocation: EU\ndefaultDataset: {DATASET}\n"
    (folder / "workflow_settings.yaml").write_text(settings)
    (folder / "downriver.yaml").write_text("threads: 1\n")


def run(binary: Path, queries: list[str]) -> list[Answer | Failure] | Failure:
    """An answer for each query, or the failure that stopped the whole run."""
    with tempfile.TemporaryDirectory(prefix="differential-") as folder:
        write_project(Path(folder), queries)
        warehouse = f"{folder}/warehouse.duckdb"
        command = [str(binary), "run", "--json", "--engine", "duckdb", "--project", folder, "--db", warehouse]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("DOWNRIVER_")}
        seconds = 30 + len(queries) / 2
        try:
            process = subprocess.run(
                command, env=inherited | NO_CREDENTIALS, capture_output=True, text=True, timeout=seconds
            )
        except subprocess.TimeoutExpired:
            return Failure("the run did not end in time")
        try:
            # A node that does not compile has the dataset in its name, so only its id is reliable.
            nodes = {node["id"].rpartition(".")[2]: node for node in json.loads(process.stdout)["nodes"]}
        except (ValueError, KeyError):
            nodes = {}
        names = [f"q{place}" for place in range(len(queries))]
        if any(name not in nodes for name in [*TABLES, *names]) or "has been invalidated" in process.stdout:
            return Failure(f"the run ended with status {process.returncode}: {process.stderr[-500:]}")

        with duckdb.connect(warehouse, read_only=True, config={"threads": 1}) as connection:
            connection.execute("SET TimeZone = 'UTC'")

            def answer(name: str) -> Answer | Failure:
                node = nodes[name]
                if node["outcome"] == "built":
                    return read(connection, name)
                return Failure(node["error"]["message"].removeprefix(f"{name}: ") if "error" in node else str(node))

            for name in TABLES:
                if "error" in nodes[name]:
                    return Failure(f"the input {name} was not built: {nodes[name]['error']['message']}")
            return [answer(name) for name in names]


def build(binary: Path, queries: list[str]) -> list[Answer | Failure]:
    """Halves a run that crashes or hangs until the query to blame is alone."""
    result = run(binary, queries)
    if isinstance(result, list):
        return result
    if len(queries) == 1:
        return [result]
    middle = len(queries) // 2
    return build(binary, queries[:middle]) + build(binary, queries[middle:])
