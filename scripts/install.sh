#!/usr/bin/env bash
# Copies the built extension into PostgreSQL's folders, under DESTDIR if that is set.
. "$(dirname "$0")/env.sh"

install -D -m 755 -t "${DESTDIR:-}$("$pg_config" --pkglibdir)" "$built/idgen.so"
install -D -m 644 -t "${DESTDIR:-}$("$pg_config" --sharedir)/extension" "$built"/extension/*
