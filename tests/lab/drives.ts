import { expect, test } from "bun:test";
import { connect, createServer } from "node:net";
import { Sandbox, Volume } from "e2b";
import { assetPath } from "../../src/base/assets.ts";
import { LINK } from "../../src/guest/link.ts";
import { BASE_IMAGE_ASSET } from "../../src/image/builtin.ts";
import { MAX_DRIVES } from "../../src/vmm/vmm.ts";
import { pushImage, startRegistry } from "../support/registry.ts";
import { create, cycle, PATIENT, run } from "../support/sandbox.ts";
import { tarOf } from "../support/tar.ts";

/** Only a loopback registry may speak plain HTTP, so the lab gets the registry's port on its own loopback. */
async function forwardIntoLab(host, port) {
  const relay = createServer((near) => {
    const far = connect(port, "127.0.0.1");
    near
      .on("error", () => far.destroy())
      .pipe(far.on("error", () => near.destroy()))
      .pipe(near);
  }).listen(port, LINK.gatewayAddress);
  await host.sh(
    `nc -ll -p "$1" -e nc "$2" "$1" </dev/null &>/dev/null &
    until netstat -tln | grep -q ":$1 "; do sleep 0.1; done`,
    String(port),
    LINK.gatewayAddress,
  );
  return { [Symbol.dispose]: () => relay.close() };
}

/** The guest tells Firecracker's disks apart by their order, and there are few interrupt lines for them. */
export function drivesTest(server) {
  test("the most drives that are allowed, and a volume, each get their own disk", async () => {
    await using registry = await startRegistry();
    const inLab = server.host.address.startsWith(LINK.guestAddress);
    using _ = inLab ? await forwardIntoLab(server.host, Number(registry.host.split(":")[1])) : undefined;
    const image = await pushImage(registry, "bash", { layers: [await Bun.file(assetPath(BASE_IMAGE_ASSET)).bytes()] });
    const data = await pushImage(registry, "data", { layers: [tarOf([{ path: "file", content: "data" }])] });
    const attachedDrives = Array.from({ length: MAX_DRIVES }, (_, n) => ({
      driveID: `d${n}`,
      source: { image: n === 2 ? image : data },
      readOnly: n !== 0,
      diskSizeMB: 128,
    }));
    await Volume.create("lab");
    const size = { cpuCount: 1, memoryMB: 256, diskSizeMB: 128 };
    const volumeMounts = [{ name: "lab", path: "/data" }];
    const { body } = await server.api("POST", "/sandboxes-cold", {
      image,
      ...size,
      attachedDrives,
      volumeMounts,
      timeout: 1800,
    });
    expect(body.message).toBeUndefined();

    const sandbox = await Sandbox.connect(body.sandboxID, PATIENT);
    await run(sandbox, "echo drive >/mnt/d0/new; echo volume >/data/new; sync");
    await cycle(sandbox);
    const seen = await run(
      sandbox,
      "echo 3 >/proc/sys/vm/drop_caches; echo /mnt/*/etc $(</mnt/d0/new) $(</mnt/d7/file)",
    );
    expect(seen).toBe("/mnt/d2/etc drive data");
    await sandbox.kill(PATIENT);
    expect(await (await create("base", { volumeMounts: { "/data": "lab" } })).files.read("/data/new", PATIENT)).toBe(
      "volume\n",
    );
  }, 900_000);
}
