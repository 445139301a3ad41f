#!/usr/bin/env bash
# Builds aenv, starts a server on a home of its own, forks a sandbox, and cleans up after itself.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=install/lib.sh
. install/lib.sh

require_root
# The tour needs no network, so it gets one of its own, where no port is taken and nothing else is disturbed.
if [ "${1:-}" != --tour ]; then
  install/bootstrap.sh
  exec unshare --net install/quickstart.sh --tour
fi

export PATH="$PWD/dist:$PATH:/usr/sbin:/sbin"
ip link set lo up
unset AENV_URL AENV_API_KEY AENV_CONFIG_PATH
AENV_HOME_PATH=$(mktemp -d /var/tmp/aenv-quickstart.XXXXXX)
export AENV_HOME_PATH API_ADDR=127.0.0.1:8000 XDG_CONFIG_HOME=$AENV_HOME_PATH
log=$AENV_HOME_PATH/server.log
sandboxes=()
touch "$log"

# In a session of its own, so that Ctrl-C leaves it up for the clean-up.
setsid aenv serve --config /dev/null 2>"$log" &
server=$!
clean_up() {
  [ "${#sandboxes[@]}" = 0 ] || aenv delete "${sandboxes[@]}" >/dev/null 2>&1 || true
  kill "$server" 2>/dev/null || true
  wait "$server" || true
  rm -rf "$AENV_HOME_PATH"
}
trap clean_up EXIT

step() { printf '\n== %s\n' "$*"; }

step "Starting a server. Its first start boots a kernel once, to make the template 'base'"
until grep -q "is listening" "$log"; do
  kill -0 "$server" 2>/dev/null || fail "$(cat "$log")"
  sleep 0.2
done
cut -d ' ' -f 3- "$log" | head -n -2

step "Starting a sandbox, and running a command in it"
parent=$(aenv start base --detach)
sandboxes+=("$parent")
# shellcheck disable=SC2016 # The sandbox's shell expands these.
aenv exec "$parent" bash -c 'echo "written before the fork" > story; echo "Hello from $HOSTNAME, on Linux $(uname -r)"' </dev/null

step "Forking it into two, and writing something different in each"
forks=$(aenv fork "$parent" --count 2)
mapfile -t children <<<"$forks"
sandboxes+=("${children[@]}")
aenv exec "${children[0]}" bash -c 'echo "the first fork went left" >> story' </dev/null
aenv exec "${children[1]}" bash -c 'echo "the second fork went right" >> story' </dev/null
for sandbox in "${sandboxes[@]}"; do
  echo "$sandbox:"
  aenv exec "$sandbox" sed 's/^/    /' story </dev/null
done

step "That server was temporary. To go on"
cat <<END
  sudo install -m 755 dist/aenv /usr/local/bin/
  sudo aenv serve                                  # then, in another terminal:
  sudo aenv pull python:3.12-slim --name python    # any image becomes a template
  sudo aenv start python                           # a shell in a new sandbox
  sudo aenv console                                # a link that opens the web console

For the E2B SDKs:
  export E2B_API_URL=http://127.0.0.1:8000 E2B_SANDBOX_URL=http://127.0.0.1:8000
  export E2B_API_KEY=\$(sudo cat /var/lib/aenv/secrets/api-key)
END
