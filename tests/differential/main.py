"""Compares downriver's answers to random GoogleSQL queries with those of Google's reference evaluator.

Run it with the Python that scripts/install-python-tools.sh installs. It exits with 1 if an answer differs, or if
downriver fails on a query that the evaluator answers.
"""

import argparse
import sys
from pathlib import Path

import grammar
import product
from answers import Answer, Failure, difference
from oracle import Oracle
from tables import DATASET, TABLES

BATCH = 250
SHOWN_ROWS = 12


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True, help="the downriver to test")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=1000, help="how many queries to compare")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the evaluator's answers between runs")
    parser.add_argument("--only", default="", metavar="TEXT", help="of those queries, build the ones with this text")
    parser.add_argument("--oracle-errors", action="store_true", help="list the queries that the evaluator refused")
    return parser.parse_args()


def generate(oracle: Oracle, seed: int, count: int) -> tuple[dict[str, Answer], dict[str, Failure]]:
    answered: dict[str, Answer] = {}
    refused: dict[str, Failure] = {}
    number = 0
    while len(answered) < count:
        sql = grammar.query(seed, number)
        number += 1
        answer = oracle.answer(sql)
        if isinstance(answer, Answer):
            answered[sql] = answer
        else:
            refused[sql] = answer
        if len(refused) > 100 + count:
            sys.exit(f"The evaluator refuses most queries, such as {sql}: {answer}")
    return answered, refused


def show(answer: Answer | Failure) -> str:
    if isinstance(answer, Failure):
        return " ".join(answer.message.split())
    rows = sorted(answer.rows, key=lambda row: (len(repr(row[0])), repr(row)))
    rest = f" and {len(rows) - SHOWN_ROWS} more" if len(rows) > SHOWN_ROWS else ""
    return f"({', '.join(answer.columns)}) {rows[:SHOWN_ROWS]}{rest}"


def fault(sql: str, expected: Answer | Failure, actual: Answer | Failure) -> str | None:
    both = f"{sql}\n  oracle:    {show(expected)}\n  downriver: {show(actual)}\n"
    if isinstance(expected, Failure) or isinstance(actual, Failure):
        return f"FAILED   {both}"
    found = difference(expected, actual)
    return f"DIFFERED {both}  first:     {found}\n" if found else None


def check_inputs(binary: Path, oracle: Oracle) -> None:
    """A fault in the inputs would show in every query, so it ends the run."""
    queries = [f"SELECT * FROM `{DATASET}.{name}`" for name in TABLES]
    for sql, actual in zip(queries, product.build(binary, queries), strict=True):
        if found := fault(sql, oracle.answer(sql), actual):
            sys.exit(f"{found}\nAn input table is wrong, so nothing else was compared.")


def main() -> int:
    options = arguments()
    binary = options.binary.resolve()
    oracle = Oracle(options.cache)
    check_inputs(binary, oracle)
    answered, refused = generate(oracle, options.seed, options.count)
    if options.oracle_errors:
        for sql in sorted(refused, key=len):
            print(f"REPLACED {sql}\n  oracle:    {show(refused[sql])}\n")

    queries = sorted((sql for sql in answered if options.only in sql), key=len)
    differed = failed = 0
    for start in range(0, len(queries), BATCH):
        batch = queries[start : start + BATCH]
        for sql, actual in zip(batch, product.build(binary, batch), strict=True):
            if found := fault(sql, answered[sql], actual):
                print(found, flush=True)
                differed += isinstance(actual, Answer)
                failed += isinstance(actual, Failure)
    print(
        f"Seed {options.seed}: {len(queries) - differed - failed} agreed, {differed} differed, "
        f"{failed} refused or failed in downriver, {len(refused)} oracle errors replaced"
    )
    return 1 if differed or failed else 0


if __name__ == "__main__":
    sys.exit(main())
