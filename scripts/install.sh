#!/usr/bin/env bash
# Puts a built binary under a prefix, with DuckDB's library, shell completions and the manual.
set -euo pipefail

binary=$1
prefix=$2
project=$(dirname "$0")/..
share=$prefix/share

install -d "$prefix"/{bin,lib/downriver} "$share"/{bash-completion/completions,zsh/site-functions,fish/vendor_completions.d} \
  "$share"/doc/downriver/{docs,systemd}
install -m 755 "$binary" "$prefix/bin/downriver"
install -m 644 "$project"/target/duckdb/{libduckdb.*,LICENSE} "$prefix/lib/downriver/"
install -m 644 "$project"/{README.md,LICENSE} "$share/doc/downriver/"
install -m 644 "$project"/docs/* "$share/doc/downriver/docs/"
install -m 644 "$project"/systemd/* "$share/doc/downriver/systemd/"

downriver=$prefix/bin/downriver
"$downriver" completions bash >"$share/bash-completion/completions/downriver"
"$downriver" completions zsh >"$share/zsh/site-functions/_downriver"
"$downriver" completions fish >"$share/fish/vendor_completions.d/downriver.fish"
"$downriver" schema >"$share/doc/downriver/downriver.schema.json"
