# shellcheck shell=bash
# Sourced by the other scripts: chooses a PostgreSQL, and points cargo and pgrx at it.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

# PG_CONFIG, or else the newest server in Debian's layout, or else the one on PATH.
find_pg_config() {
    local server
    server=$(printf '%s\n' /usr/lib/postgresql/1[5-8]/bin/postgres | tail -n 1)
    if [[ -n ${PG_CONFIG:-} ]]; then
        command -v "$PG_CONFIG" || fail "PG_CONFIG=$PG_CONFIG does not exist."
    elif [[ -x $server ]]; then
        echo "${server%/*}/pg_config"
    elif command -v pg_config >/dev/null && [[ -x $(pg_config --bindir)/postgres ]]; then
        command -v pg_config
    fi
}

pg_config=$(find_pg_config)
major=${pg_config:+$("$pg_config" --version | grep -oE '[0-9]+' | head -n 1)}
[[ ${major:-15} == 1[5-8] ]] || fail "idgen needs PostgreSQL 15 to 18, but $pg_config is for $major."

# shellcheck disable=SC2034 # These are for the scripts that source this one.
{
    version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
    features=(--no-default-features --features "pg$major")
    # The library, and a folder `extension` with the control file and the scripts.
    built=$PWD/target/pg$major
    # Each release's commit. Its library and its install script are built into $built-RELEASE.
    declare -A releases=([0.1.0]=926ece4 [0.2.0]=f19dbf9)
}

export PGRX_PG_CONFIG_PATH=$pg_config
export BINDGEN_EXTRA_CLANG_ARGS="-idirafter $PWD/scripts/include"
[[ $major != 18 ]] || export CFLAGS="${CFLAGS:-} $BINDGEN_EXTRA_CLANG_ARGS"
