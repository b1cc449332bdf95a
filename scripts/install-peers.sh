#!/usr/bin/env bash
# Installs the tools that the benchmark compares with, each in a Python environment of its own.
set -euo pipefail

destination=$1
"$(dirname "$0")/need.sh" python3 python3-venv

install() {
  local name=$1
  shift
  [ -x "$destination/$name/bin/$name" ] && return
  python3 -m venv "$destination/$name"
  "$destination/$name/bin/pip" install --quiet "$@"
}

install dbt 'dbt-core<1.12' dbt-duckdb
install sqlmesh sqlmesh
