#!/usr/bin/env bash
# Installs what is missing on Debian or Ubuntu, and builds dist/aenv. Running it again does only what is left to do.
# On a host with KVM that includes Firecracker. With --tools, it installs only what the build needs, and stops.
# With --arch ARCH, it also installs what `bun run build --arch ARCH` needs.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=install/lib.sh
. install/lib.sh

BUN_VERSION=1.5.0
export PATH="/usr/local/bin:$PATH:/usr/sbin:/sbin"

case "$(uname -m)" in
  x86_64) qemu=qemu-system-x86 bun_package=@oven/bun-linux-x64 ;;
  aarch64) qemu=qemu-system-arm bun_package=@oven/bun-linux-aarch64 ;;
  *) fail "aenv runs on x86_64 and aarch64, not on $(uname -m)." ;;
esac

has_bun() {
  local version
  version=$(bun --version 2>/dev/null) || return 1
  [ "$(printf '%s\n' "$BUN_VERSION" "$version" | sort -V | head -n 1)" = "$BUN_VERSION" ]
}

install_bun() {
  local folder
  echo "Installing Bun $BUN_VERSION into /usr/local/bin"
  command -v npm >/dev/null || install_packages npm
  folder=$(mktemp -d)
  (cd "$folder" && npm pack --silent "$bun_package@$BUN_VERSION" >/dev/null && tar -xzf ./*.tgz)
  install -m 755 "$folder/package/bin/bun" /usr/local/bin/bun
  rm -rf "$folder"
  hash -r
}

require_root
# To run: a VMM, and the network and filesystem tools. To build: compilers, and what goes into the guest.
install_packages "$qemu" e2fsprogs iproute2 nftables ca-certificates \
  gcc libc6-dev musl-tools libext2fs-dev libxxhash-dev bash-static busybox-static e2fsck-static cpio kmod xz-utils zstd
has_bun || install_bun
case "${1:-} ${2:-} $(uname -m)" in
  "--tools "*) exit 0 ;;
  "--arch arm64 x86_64") install_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user ;;
  "--arch x86_64 aarch64") install_packages gcc-x86-64-linux-gnu libc6-dev-amd64-cross qemu-user ;;
esac
if [ -c /dev/kvm ]; then
  command -v curl >/dev/null || install_packages curl
  # shellcheck disable=SC2119 # It decides by itself whether this host should have it.
  try_firecracker
fi
# The build downloads the guest kernel's package.
[ -d .cache/kernel ] || update_package_lists

bun install --frozen-lockfile --silent
bun run --silent build
