#!/usr/bin/env bash
# Builds the extension into target/pgNN, unless that is up to date. So `sudo make install` after
# `make` needs no Rust.
. "$(dirname "$0")/env.sh"

[[ -n $pg_config ]] || fail "No PostgreSQL server was found. Pass PG_CONFIG=/path/to/pg_config, or run: make setup"
if [[ -f $built/idgen.so && -z $(find src sql Cargo.toml Cargo.lock idgen.control -newer "$built/idgen.so") ]]; then
    exit
fi
scripts/setup.sh

rm -rf "$built"
cargo pgrx package --package idgen --pg-config "$pg_config" "${features[@]}" --out-dir "$built/staged"
mkdir "$built/extension"
find "$built/staged" \( -name '*.sql' -o -name '*.control' \) -exec mv {} "$built/extension" \;
find "$built/staged" -name idgen.so -exec cp {} "$built" \;
rm -r "$built/staged"
