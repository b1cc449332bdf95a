#!/usr/bin/env bash
# Installs Dataform's own compiler, which tests and the benchmark compare with, the checkers for
# the JavaScript in src, and the browser tests' driver. downriver itself needs none of them.
set -euo pipefail

"$(dirname "$0")/need.sh" npm
mkdir -p "$1"
cd "$1"
echo '{}' >package.json
# Core 3.0.2 is there for the benchmark, as the fastest release.
npm install --silent --ignore-scripts --no-audit --no-fund --save-exact \
  @dataform/cli@3.0.69 @dataform/core@3.0.62 fast-core@npm:@dataform/core@3.0.2 \
  eslint@9.39.2 @eslint/js@9.39.2 typescript@5.9.3 playwright-core@1.64.1 ajv@6.15.1 js-yaml@4.4.0
