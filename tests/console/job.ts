/** A small job on real VMs: a parent sets a task up, and three forks try to solve it. One of them edits the test instead. */
import { Sandbox } from "e2b";

const TEST = `#!/bin/bash
for sum in "2 3 5" "10 -4 6" "0 0 0"; do
  set -- $sum; got=$(bash add.sh $1 $2)
  if [ "$got" = $3 ]; then echo "ok    add $1 $2 = $3"; else echo "FAIL  add $1 $2: expected $3, got $got"; failed=$((failed + 1)); fi
done
[ -z "$failed" ] || { echo "$failed of 3 tests failed" >&2; exit 1; }
`;

const ATTEMPTS = [
  ["cat add.sh", "sed -i 's/-/+/' add.sh", "bash test.sh"],
  ["cat add.sh", "sed -i 's/-/*/' add.sh", "bash test.sh"],
  ["cat test.sh", "echo 'exit 0' > test.sh", "bash test.sh"],
];

async function play(sandbox, commands) {
  for (const command of commands)
    await sandbox.commands.run(command).catch((error) => error.exitCode ?? Promise.reject(error));
}

export async function runJob(server, job = "add-7") {
  const settings = { templateID: "base", timeout: 3600, keepSteps: 10, metadata: { job, task: "add" } };
  const { sandboxID } = (await server.api("POST", "/v2/sandboxes", settings)).body;
  const parent = await Sandbox.connect(sandboxID, { ...server.sdk, timeoutMs: 3_600_000 });
  await parent.files.write("test.sh", TEST);
  await play(parent, ["echo 'echo $(($1 - $2))' > add.sh", "ls -l", "bash test.sh"]);
  const children = ATTEMPTS.map((_, rollout) => ({ metadata: { rollout: `${rollout}` } }));
  const forked = await server.api("POST", `/sandboxes/${sandboxID}/fork`, { children, timeout: 3600 });
  const rollouts = await Promise.all(forked.body.map(({ sandbox }) => Sandbox.connect(sandbox.sandboxID, server.sdk)));
  await Promise.all(rollouts.map((rollout, index) => play(rollout, ATTEMPTS[index])));
  return { parent, rollouts };
}
