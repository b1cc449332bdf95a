# Every target links DuckDB's own prebuilt library, from target/duckdb.

export DUCKDB_LIB_DIR := $(CURDIR)/target/duckdb
JS_TOOLS := target/js
PYTHON_TOOLS := target/python
SERVICES := target/services
# The emulator uses one core and slows as it fills, so each of these groups gets its own.
BIGQUERY_TESTS := bigquery_faults in_bigquery engines::bigquery bigquery_sources bigquery_ga4 bigquery_care bigquery_scripts
# One more than the cores, since many tests wait for a daemon.
TEST_THREADS := $(shell echo $$(($$(getconf _NPROCESSORS_ONLN) + 1)))
PREFIX ?= /usr/local
ARCHIVE = $(shell target/release/downriver --version | tr ' ' -)-$(shell rustc --print host-tuple)

.PHONY: build demo test differential lint bench soak install dist example-data prepare test-tools test-build

build: prepare
	cargo build --release --locked

demo: prepare
	cargo run --locked -- dev --project example-project

test: test-tools test-build
ifdef ARGS
	cargo test --locked $(ARGS)
else
	printf '%s\n' $(BIGQUERY_TESTS) | xargs -P 2 -n 1 cargo test --locked --test e2e --
	cargo test --locked -- --test-threads $(TEST_THREADS) $(addprefix --skip ,$(BIGQUERY_TESTS))
	NODE_PATH=$(JS_TOOLS)/node_modules node --test tests/browser/page.test.cjs
	$(MAKE) differential ARGS="--count 300"
endif

differential: $(PYTHON_TOOLS)/.installed test-build
	LD_LIBRARY_PATH=$(DUCKDB_LIB_DIR) $(PYTHON_TOOLS)/bin/python tests/differential/main.py --binary target/debug/downriver \
		--cache target/oracle --seed 1 $(or $(ARGS),--count 5000)

lint: prepare $(JS_TOOLS)/.installed $(PYTHON_TOOLS)/.installed
	scripts/need.sh shellcheck
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings
	shellcheck .ci/run scripts/*.sh
	NODE_PATH=$(JS_TOOLS)/node_modules $(JS_TOOLS)/node_modules/.bin/eslint --config scripts/eslint.config.cjs src scripts tests/browser
	$(JS_TOOLS)/node_modules/.bin/tsc --project src/compile/dataform/js
	$(JS_TOOLS)/node_modules/.bin/tsc --project src/web/page
	$(JS_TOOLS)/node_modules/.bin/tsc --project src/sql/translate/runtime
	$(PYTHON_TOOLS)/bin/ruff check --no-cache tests/differential
	$(PYTHON_TOOLS)/bin/ruff format --no-cache --check tests/differential
	$(PYTHON_TOOLS)/bin/mypy --config-file tests/differential/pyproject.toml --cache-dir target/mypy tests/differential

bench: prepare $(JS_TOOLS)/.installed
	scripts/need.sh git time
	scripts/install-peers.sh target/peers
	cargo bench --locked --bench bench -- $(ARGS)

soak: prepare
	DOWNRIVER_SOAK=$(or $(ARGS),20m) cargo test --release --locked --test e2e -- soak --nocapture

install: build
	scripts/install.sh target/release/downriver "$(DESTDIR)$(PREFIX)"

dist: build
	rm -rf target/dist
	scripts/install.sh target/release/downriver target/dist/$(ARCHIVE)
	tar -C target/dist -czf target/dist/$(ARCHIVE).tar.gz $(ARCHIVE)
	@echo target/dist/$(ARCHIVE).tar.gz

example-data: prepare
	cargo run --locked --example example-data

test-tools: $(JS_TOOLS)/.installed $(PYTHON_TOOLS)/.installed $(SERVICES)/.installed
	scripts/need.sh git openssl openssh-server openssh-client systemd chromium faketime

test-build: prepare
	cargo test --locked --no-run

prepare: target/duckdb/.fetched
	@scripts/need.sh gcc pkg-config libssl-dev

target/duckdb/.fetched: scripts/fetch-duckdb.sh
	scripts/need.sh npm
	scripts/fetch-duckdb.sh target/duckdb
	touch $@

$(JS_TOOLS)/.installed: scripts/install-js-tools.sh
	scripts/install-js-tools.sh $(JS_TOOLS)
	touch $@

$(PYTHON_TOOLS)/.installed: scripts/install-python-tools.sh
	scripts/install-python-tools.sh $(PYTHON_TOOLS)
	touch $@

$(SERVICES)/.installed: scripts/install-services.sh
	scripts/install-services.sh $(SERVICES)
	touch $@
