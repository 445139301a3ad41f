#!/usr/bin/env bash
# Installs what the tests need, builds dist/aenv, and runs:
#   (nothing)        lint, types and every test; with AENV_TEST_THOROUGH=1, the long runs too
#   fast             lint, types, the unit tests and the lifecycle suite
#   lint             lint and types
#   test ARGS...     `bun test ARGS...`
#   bench [ARGS...]  the benchmarks
#   screenshots [FOLDER]
#                    the README's picture of the console, or every screen
#   firecracker [FILES...] [-t NAME]
#                    the suites that depend on the VMM, or these files, on Firecracker with ublk and the jailer
#   firecracker bench [ARGS...]
#                    the benchmarks on Firecracker; in the lab, only those of memory and bytes
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=install/lib.sh
. install/lib.sh
export PATH="/usr/local/bin:$PATH:/usr/sbin:/sbin"

lint() {
  bun x biome ci --colors=off .
  bun x tsc
  bun x tsc -p src/console
  shellcheck -x install/*.sh install/docker/*.sh tests/*.sh tests/lint/*.sh src/template/*.sh src/template/*/*.sh .ci/run
  tests/lint/python.sh
}

run_tests=(tests/isolated.sh bun test --timeout 300000)

mode=${1:-all}
[ $# = 0 ] || shift
case "$mode" in
  all | fast | lint | test | bench | screenshots | firecracker) ;;
  *) fail "Usage: tests/run.sh [fast | lint | test ARGS... | bench [ARGS...] | screenshots [FOLDER] | firecracker [FILES...] [-t NAME] | firecracker bench [ARGS...]]" ;;
esac

require_root
# Several runs may share a checkout.
flock package.json install/bootstrap.sh
install_packages_quietly shellcheck docker-registry mmdebstrap curl procps python3-venv iptables
command -v node >/dev/null || install_packages nodejs
# It runs while the rest is being fetched.
linting=
case "$mode" in
  all | fast | lint)
    lint &
    linting=$!
    ;;
esac
case "$mode" in
  all | test)
    install_packages_quietly podman runc containernetworking-plugins git openssl fio chromium fonts-inter
    if [ -n "${AENV_TEST_THOROUGH:-}" ] && [ "$(uname -m)" = x86_64 ]; then
      flock package.json install/bootstrap.sh --arch arm64
      flock package.json bun run --silent build --arch arm64
      install_packages qemu-system-arm
    fi
    bun tests/support/prepare.ts "$mode"
    ;;
  firecracker)
    install_packages_quietly git openssl
    bun tests/support/prepare.ts "$mode"
    ;;
  screenshots) install_packages_quietly chromium fonts-inter ;;
  bench)
    install_packages_quietly chromium fio qemu-utils qemu-system-common
    for needed in cluster s3; do bun tests/support/prepare.ts "prepare-$needed.ts"; done
    bun -e 'import { prepareDebianImage } from "./tests/support/debian-image.ts"; prepareDebianImage()'
    ;;
esac

[ -z "$linting" ] || wait "$linting"
case "$mode" in
  all) bun tests/all.ts ;;
  firecracker) bun tests/firecracker.ts "$@" ;;
  fast) "${run_tests[@]}" tests/unit tests/e2e/lifecycle.test.ts ;;
  test) "${run_tests[@]}" "$@" ;;
  screenshots) tests/isolated.sh bun tests/console/screenshots.ts "$@" ;;
  bench) tests/isolated.sh bun tests/bench/main.ts "$@" ;;
esac
