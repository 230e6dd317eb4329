#!/usr/bin/env bash
# Builds each release's library and install script from its own commit, for the tests of upgrades.
. "$(dirname "$0")/env.sh"

sources=$(mktemp -d)
trap 'rm -rf "$sources"' EXIT
for release in "${!releases[@]}"; do
    commit=${releases[$release]} source=$sources/$release folder=$built-$release script=idgen--$release.sql
    if [[ -f $folder/$script ]] || ! git cat-file -e "$commit" 2>/dev/null; then
        continue
    fi
    mkdir "$source"
    git archive "$commit" | tar -x -C "$source"
    if [[ ! -f $folder/idgen.so ]]; then
        echo "Building idgen $release, to test the upgrade from it."
        # Under another name, since cargo gives every version of a library the same file.
        sed -i 's/^\[lib\]/&\nname = "released"/' "$source/Cargo.toml"
        cargo build --locked --release --manifest-path "$source/Cargo.toml" --package idgen "${features[@]}" --target-dir target
        install -D target/release/libreleased.so "$folder/idgen.so"
    fi
    # As build.sh joins it. It comes last, so a folder that has it is complete.
    (cd "$source" && grep -oE 'sql/[a-z_]+\.sql' src/lib.rs | xargs cat) >"$source/$script"
    install -m 644 "$source/$script" "$folder"
done
