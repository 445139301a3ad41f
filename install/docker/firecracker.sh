#!/usr/bin/env bash
# Installs the official Firecracker and its jailer in the image. FIRECRACKER is yes, no, or auto for "if it can be had".
set -euo pipefail
# shellcheck source=install/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

FIRECRACKER_VERSION=v1.16.1
release=${AENV_FIRECRACKER_URL:-https://github.com/firecracker-microvm/firecracker/releases/download/$FIRECRACKER_VERSION}
suffix=$FIRECRACKER_VERSION-$(uname -m)
archive=firecracker-$suffix.tgz

case "$FIRECRACKER" in
  no) exit 0 ;;
  yes | auto) ;;
  *) fail "FIRECRACKER must be yes, no or auto, not '$FIRECRACKER'." ;;
esac

cd "$(dirname "${BASH_SOURCE[0]}")"
for name in "$archive.sha256.txt" "$archive"; do
  curl --fail --silent --show-error --location --proto-redir =https --retry 2 --connect-timeout 20 \
    --speed-limit 1 --speed-time 60 --output "$name" --url "${release%/}/$name" && continue
  [ "$FIRECRACKER" = auto ] || fail "Cannot download ${release%/}/$name."
  echo "Cannot download Firecracker, so this image will use QEMU." >&2
  exit 0
done

expected=${FIRECRACKER_SHA256:-$(head -c 64 "$archive.sha256.txt")}
actual=$(sha256sum <"$archive")
[ "${actual%% *}" = "${expected,,}" ] || fail "$archive does not match its checksum, $expected."
tar -xzf "$archive" --no-same-owner
for name in firecracker jailer; do install -m 755 "release-$suffix/$name-$suffix" "/usr/local/bin/$name"; done
