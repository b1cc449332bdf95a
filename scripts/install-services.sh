#!/usr/bin/env bash
# Installs the BigQuery emulator and MinIO, which the tests start on loopback.
set -euo pipefail

destination=$1
duckdb=1.5.5

if ! command -v micromamba >/dev/null; then
  echo "The tests need micromamba to install MinIO and Python: https://mamba.readthedocs.io" >&2
  exit 1
fi
rm -rf "$destination"
micromamba create --quiet --yes --prefix "$(realpath -m "$destination")" --override-channels --channel conda-forge \
  python=3.13 pip minio-server
"$destination/bin/pip" install --quiet local-bigquery==0.3.2 sqlglot==30.41.0 "duckdb==$duckdb" \
  duckdb-extension-{icu,ducklake,spatial}=="$duckdb"

# DuckDB looks for pandas at each parameter, which takes a fifth of the emulator's time in Python.
echo "import sys; sys.modules['pandas'] = None" >"$destination/lib/python3.13/site-packages/no-pandas.pth"

# With this as its home, the emulator finds its extensions and downloads none.
platform=$("$destination/bin/python" -c 'import duckdb; print(duckdb.sql("PRAGMA platform").fetchone()[0])')
extensions=$destination/home/.duckdb/extensions/v$duckdb/$platform
mkdir -p "$extensions"
find "$destination/lib" -name '*.duckdb_extension' -exec ln -f {} "$extensions" \;
