#!/usr/bin/env bash
# Installs the Python clients that the tests drive, and their linter, into target/venv.
set -euo pipefail
cd "$(dirname "$0")/.."

if ! cmp -s {tests/clients,target/venv}/requirements.txt; then
    python3 -m venv --clear target/venv
    target/venv/bin/pip install --quiet --disable-pip-version-check --requirement tests/clients/requirements.txt
    cp tests/clients/requirements.txt target/venv
fi
