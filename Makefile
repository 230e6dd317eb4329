# Every target takes PG_CONFIG=/path/to/pg_config.
export PG_CONFIG DESTDIR

TOOL = scripts/sandbox.sh cargo run --locked --quiet --package idgen-tests --bin

.PHONY: all setup install package demo demo-fleet psql test lint bench chaos clean
.NOTPARALLEL:

all:
	@scripts/build.sh

setup:
	@scripts/setup.sh

install: all
	scripts/install.sh

package: setup all
	scripts/package.sh

demo demo-fleet psql bench chaos: setup all
	@$(TOOL) $@ -- $(ARGS)

# ARGS selects cluster tests by name. They mostly wait, so more run at once than there are cores.
test:
	@scripts/setup.sh test
	@scripts/build.sh
	scripts/cargo.sh test --package idgen
	scripts/sandbox.sh cargo test --locked --package idgen-tests --test cluster -- --test-threads 4 $(ARGS)

lint:
	@scripts/setup.sh lint
	cargo fmt --all --check
	scripts/cargo.sh clippy --workspace --all-targets -- -D warnings
	scripts/cargo.sh check --workspace
	shellcheck --external-sources --source-path=SCRIPTDIR scripts/*.sh .ci/run

clean:
	rm -rf target
