# Every target takes PG_CONFIG=/path/to/pg_config.
export PG_CONFIG DESTDIR UPGRADE_FROM

RUN = scripts/sandbox.sh cargo run --locked
PYTHON_FOLDERS = tests/clients tests/compat/apps

.PHONY: all setup install package demo demo-fleet psql test compat lint bench chaos simulate clean
.NOTPARALLEL:

all:
	@scripts/build.sh

setup:
	@scripts/setup.sh

install: all
	scripts/install.sh

package: setup all
	scripts/package.sh

demo demo-fleet psql: setup all
	@$(RUN) --profile demo --package idgen-demos --bin $@ -- $(ARGS)

bench: setup all
	@scripts/released.sh
	@$(RUN) --package bench -- $(ARGS)

chaos: setup all
	@$(RUN) --package idgen-tests --bin chaos -- $(ARGS)

# Takes the number of FAULTS, a million by default, and the first SEED.
simulate: setup
	@scripts/cargo.sh test --lib -- --ignored --nocapture simulation::long

test:
	@scripts/setup.sh test
	@scripts/build.sh
	scripts/test.sh $(ARGS)

compat:
	@scripts/setup.sh compat
	@scripts/build.sh
	scripts/sandbox.sh cargo test --locked --package idgen-tests --test compat -- $(ARGS)

lint:
	@scripts/setup.sh lint
	@scripts/python.sh
	cargo fmt --all --check
	scripts/cargo.sh clippy --workspace --all-targets -- -D warnings
	scripts/cargo.sh check --workspace
	cc -Wall -Wextra -Werror -fanalyzer -c -o /dev/null tests/src/*.c
	shellcheck --external-sources --source-path=SCRIPTDIR scripts/*.sh .ci/run
	target/venv/bin/ruff check --no-cache $(PYTHON_FOLDERS)
	target/venv/bin/ruff format --no-cache --check $(PYTHON_FOLDERS)
	@scripts/compat.sh biome
	target/compat/biome/node_modules/.bin/biome ci --error-on-warnings --indent-style=space --line-width=120 tests/compat/apps/node

clean:
	rm -rf target
