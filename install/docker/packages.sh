#!/usr/bin/env bash
# Installs what the server needs in its image. The Dockerfile puts lib.sh beside this file.
set -euo pipefail
# shellcheck source=install/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

case "$(uname -m)" in
  x86_64) qemu="qemu-system-x86" ;;
  aarch64) qemu="qemu-system-arm" ;;
  *) fail "aenv runs on x86_64 and aarch64, not on $(uname -m)." ;;
esac
install_packages "$qemu" e2fsprogs iproute2 nftables iptables ca-certificates curl tini
