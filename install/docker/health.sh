#!/bin/sh
# Succeeds if the container's server answers, by HTTP or HTTPS. Its certificate need not name the loopback address.
address=${API_ADDR:-127.0.0.1:8000}
case "$address" in
  :* | 0.0.0.0:*) address=127.0.0.1:${address##*:} ;;
  "[::]:"*) address="[::1]:${address##*:}" ;;
esac

ask() {
  curl --fail --silent --show-error --insecure --globoff --noproxy '*' --max-time 4 "$1://$address/health"
}

# A flag or a settings file may have turned TLS on, so the environment cannot tell.
plain=$(ask http 2>&1) || secure=$(ask https 2>&1) || {
  printf 'HTTP: %s\nHTTPS: %s\n' "$plain" "$secure"
  exit 1
}
