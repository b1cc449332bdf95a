#!/usr/bin/env bash
# Puts DuckDB's own prebuilt library into the given folder.
# It comes from DuckDB's npm package, which has the json, parquet and icu extensions built in.
set -euo pipefail

version=2.0.0-r.1
destination=$1

case "$(uname -s)-$(uname -m)" in
  Linux-x86_64) platform=linux-x64 ;;
  Linux-aarch64) platform=linux-arm64 ;;
  Darwin-arm64) platform=darwin-arm64 ;;
  Darwin-x86_64) platform=darwin-x64 ;;
  *)
    echo "DuckDB has no prebuilt library for this platform; build DuckDB ${version%-*} yourself, and set DUCKDB_LIB_DIR" >&2
    exit 1
    ;;
esac

mkdir -p "$destination"
scratch=$(mktemp -d "$destination/download.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
(cd "$scratch" && npm pack --silent "@duckdb/node-bindings-$platform@$version" >/dev/null && tar xzf ./*.tgz)
mv "$scratch"/package/{libduckdb.*,LICENSE} "$destination"/
touch "$destination"/libduckdb.*
