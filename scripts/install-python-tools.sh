#!/usr/bin/env bash
# Installs what tests/differential needs: Google's reference evaluator for GoogleSQL, DuckDB to read
# the warehouse with, and the checkers for its Python. downriver itself needs none of them.
set -euo pipefail

"$(dirname "$0")/need.sh" python3 python3-venv
python3 -m venv "$1"
# The evaluator runs in wasmtime and reads its zones from tzdata, so its answers depend on both.
"$1/bin/pip" install --quiet --disable-pip-version-check \
  zetasql==0.1.5 wasmtime==51.0.0 tzdata==2026.6 duckdb==2.0.0 ruff==0.17.8 mypy==2.5.0
