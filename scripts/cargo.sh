#!/usr/bin/env bash
# Runs a cargo command on the extension, for the chosen PostgreSQL.
. "$(dirname "$0")/env.sh"

cargo "$1" --locked "${features[@]}" "${@:2}"
