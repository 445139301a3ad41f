import { bareTemplate } from "./bare.ts";
import { median, mib, ms, pss, row, timed } from "./measure.ts";

const ROUNDS = 20;
/** Lets the work that follows a call, on either side, finish before the next is timed. */
const rest = () => Bun.sleep(400);

/** Ours and the baseline take turns, so that both see the same machine. */
export async function lifecycle(client) {
  using bare = await bareTemplate(client.server, "base");
  const samples = { bare: [], dump: [], create: [], pause: [], resume: [], snapshot: [], fork: [] };
  const sample = async (name, action) => {
    await rest();
    let result;
    samples[name].push(await timed(async () => (result = await action())));
    return result;
  };
  for (let round = 0; round < ROUNDS; round++) {
    {
      await rest();
      await using clone = await bare.clone();
      samples.bare.push(clone.took);
      samples.dump.push(await clone.dump());
    }
    const id = await sample("create", () => client.create());
    await sample("snapshot", () => client.snapshot(id));
    await client.delete((await sample("fork", () => client.fork(id)))[0]);
    await sample("pause", () => client.pause(id));
    await sample("resume", () => client.resume(id));
    await client.delete(id);
  }
  const against = (name, baseline, label) =>
    row(name, {
      ours: ms(samples[name]),
      baseline: `${label} ${ms(baseline)}`,
      value: median(samples[name]) / median(baseline),
    });
  for (const name of ["create", "resume", "fork"]) against(name, samples.bare, "spawn and restore");
  for (const name of ["pause", "snapshot"]) against(name, samples.dump, "full dump");
}

export async function largeGuest(client) {
  const source = await client.create(await client.template(1024));
  await client.fill(source, 512);
  await client.snapshot(source, "filled");
  await client.delete(source);
  using bare = await bareTemplate(client.server, "filled");
  const samples = { dump: [], snapshot: [] };
  for (let round = 0; round < 7; round++) {
    {
      await using clone = await bare.clone();
      samples.dump.push(await clone.dump());
    }
    const id = await client.create("filled");
    await client.run(id, "echo changed > /tmp/note");
    await rest();
    samples.snapshot.push(await timed(() => client.snapshot(id)));
    await client.delete(id);
  }
  row("snapshot, restored with 512 MiB in use", {
    ours: ms(samples.snapshot),
    baseline: `full dump ${ms(samples.dump)}`,
    value: median(samples.dump) / median(samples.snapshot),
    unit: "× faster",
    atLeast: 5,
  });
}

export async function idleMemory(client) {
  const count = 20;
  const settle = () => Bun.sleep(10_000);
  let theirs;
  {
    using bare = await bareTemplate(client.server, "base");
    await using clones = new AsyncDisposableStack();
    const pids = [];
    while (pids.length < count) pids.push(clones.use(await bare.clone()).pid);
    await settle();
    theirs = await pss(pids);
  }
  await client.server.restart();
  for (let made = 0; made < count; made++) await client.create();
  await settle();
  const [vmms, daemons] = [await pss(await client.server.vmmPids()), await pss(await client.daemonPids())];
  row(`PSS of ${count} idle sandboxes, daemons included`, {
    ours: `${mib(vmms + daemons)}, of which daemons ${mib(daemons)}`,
    baseline: `bare clones ${mib(theirs)}`,
    value: (vmms + daemons) / theirs,
    atMost: 1.25,
  });
}
