#!/usr/bin/env bash
# The first process in tests/run.sh's namespaces. It stays as the command's parent, to reap orphans.
set -euo pipefail
ip link set lo up
mkdir -p /run/aenv
mount -t tmpfs aenv-tests /run/aenv
scratch=$(mktemp -d "${TMPDIR:-/var/tmp}/aenv-tests.XXXXXX")
trap 'rm -rf --one-file-system "$scratch"' EXIT
trap 'exit 130' INT TERM
TMPDIR=$scratch AENV_TEST_ISOLATED=1 "$@" &
wait $!
