#!/usr/bin/env bash
# Runs a command beside a private copy of PostgreSQL that has idgen installed. The copy, and any
# server left in it, is gone when the command ends. No existing cluster is touched.
. "$(dirname "$0")/env.sh"

sandbox=$(mktemp -d "${TMPDIR:-/tmp}/idgen.XXXXXX")
clean_up() {
    local file pid
    for file in "$sandbox"/.tmp*/data/postmaster.pid; do
        pid=$(head -n 1 "$file" 2>/dev/null) || continue
        # The file may be stale, and its process ID someone else's by now.
        [[ $(readlink "/proc/$pid/cwd") == "${file%/*}" ]] || continue
        { kill -QUIT "$pid" && kill -CONT "$pid" && timeout 20 tail --pid="$pid" -f /dev/null; } || true
    done
    rm -rf "$sandbox"
}
trap clean_up EXIT
# As root, the servers run as `nobody`.
chmod 755 "$sandbox"
umask 022

# PostgreSQL finds its files relative to its programs, so those are copied and the rest is linked.
for folder in --pkglibdir --sharedir; do
    source=$("$pg_config" "$folder")
    mkdir -p "$sandbox$source"
    cp -Rsn "$source/." "$sandbox$source"
done
bin=$("$pg_config" --bindir)
mkdir -p "$sandbox$bin"
cp "$bin"/{postgres,initdb,psql,pgbench,vacuumdb,pg_*} "$sandbox$bin"
if [[ $("$sandbox$bin/pg_config" --sharedir) != "$sandbox"/* ]]; then
    # Conda's builds do not: their paths are patched in at installation, and padded with room for more.
    SANDBOX=$sandbox LIB=$("$pg_config" --pkglibdir) SHARE=$("$pg_config" --sharedir) perl -0777 -pi -e \
        '$room = length $ENV{SANDBOX}; s/(\Q$ENV{LIB}\E|\Q$ENV{SHARE}\E)\0{$room}(?=\0)/$ENV{SANDBOX}$1/g' "$sandbox$bin/postgres"
fi
find "$sandbox" -type l \( -name 'idgen.*' -o -name 'idgen--*' \) -delete
DESTDIR=$sandbox scripts/install.sh
for release in "${!releases[@]}"; do
    [[ ! -f $built-$release/idgen--$release.sql ]] || cp -R --no-preserve=mode "$built-$release" "$sandbox/$release"
done

IDGEN_SANDBOX=$sandbox IDGEN_BINDIR=$sandbox$bin IDGEN_PG_CONFIG=$pg_config "$@"
