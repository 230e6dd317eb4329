#!/usr/bin/env bash
# Installs what a build needs and is missing, or says exactly what to install.
# The arguments `test`, `compat` and `lint` add what those need. `neighbours` adds the programs that
# some tests skip without; Debian starts them as services, so that is meant for CI.
. "$(dirname "$0")/env.sh"

missing=()
need() {
    local package=$1
    shift
    "$@" >/dev/null 2>&1 || missing+=("$package")
}
has_file() { compgen -G "$1"; }

command -v cargo >/dev/null || fail "idgen needs Rust 1.91 or later. Install it with rustup, and run this again."

if [[ -n $pg_config ]]; then
    need "postgresql-$major" test -x "$("$pg_config" --bindir)/postgres"
    need "postgresql-server-dev-$major" test -f "$("$pg_config" --includedir-server)/postgres.h"
else
    missing+=(postgresql postgresql-server-dev-all)
fi
need gcc command -v cc
need pkg-config command -v pkg-config
need libpq-dev pkg-config --exists libpq
if [[ -z ${LIBCLANG_PATH:-} ]] && ! has_file '/usr/lib64/libclang.so*' >/dev/null; then
    need libclang-dev has_file '/usr/lib/llvm-*/lib/libclang.so'
fi
if [[ " $* " == *" test "* ]]; then
    need faketime command -v faketime
    need openssl command -v openssl
fi
if [[ " $* " =~ \ (test|compat|lint)\  ]]; then
    need python3-venv python3 -c 'import ensurepip'
fi
if [[ " $* " =~ \ (compat|lint)\  ]]; then
    need npm command -v npm
fi
if [[ " $* " == *" compat "* ]]; then
    need bzip2 command -v bzip2
    need git command -v git
fi
if [[ " $* " == *" neighbours "* ]]; then
    need pgbouncer test -x /usr/sbin/pgbouncer
    need prometheus-sql-exporter command -v prometheus-sql-exporter
    need prometheus command -v promtool
    need pgcopydb command -v pgcopydb
    need "postgresql-${major:-15}-repack" command -v pg_repack
    need "postgresql-${major:-15}-pgaudit" has_file '/usr/share/postgresql/*/extension/pgaudit.control'
    need "postgresql-${major:-15}-pglogical" has_file '/usr/share/postgresql/*/extension/pglogical.control'
    need "postgresql-${major:-15}-partman" has_file '/usr/share/postgresql/*/extension/pg_partman.control'
fi
if [[ " $* " == *" lint "* ]]; then
    need shellcheck command -v shellcheck
fi

if ((${#missing[@]})); then
    root=()
    [[ $EUID == 0 ]] || root=(sudo -n)
    if ! command -v apt-get >/dev/null || ! "${root[@]}" true 2>/dev/null; then
        fail "Some packages are missing. Install them, or your system's equivalents, and run this again:" \
            "    sudo apt-get install ${missing[*]}"
    fi
    echo "Installing what is missing: ${missing[*]}"
    apt=("${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q -y --no-upgrade --no-install-recommends)
    "${apt[@]}" update
    # Debian's package would otherwise create a cluster and leave it running.
    "${apt[@]}" install postgresql-common
    no_cluster=/etc/postgresql-common/createcluster.d/idgen.conf
    "${root[@]}" install -D -m 644 /dev/stdin "$no_cluster" <<<'create_main_cluster = false'
    trap '"${root[@]}" rm -f "$no_cluster"' EXIT
    "${apt[@]}" install "${missing[@]}"
fi
