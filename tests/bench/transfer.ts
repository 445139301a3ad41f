import { Sandbox } from "e2b";
import { PATIENT } from "../support/sandbox.ts";
import { mib, row } from "./measure.ts";

const CHUNKS = 1024;

/** How far the server's resident memory rose above where it stood, in MiB. */
async function growth(pid, action) {
  const status = async (field) =>
    Number(new RegExp(`${field}:\\s+(\\d+)`).exec(await Bun.file(`/proc/${pid}/status`).text())[1]) / 1024;
  // This resets the peak.
  await Bun.$`echo 5 > /proc/${pid}/clear_refs`;
  const before = await status("VmRSS");
  await action();
  return (await status("VmHWM")) - before;
}

function body(before = "", after = "") {
  const chunk = crypto.getRandomValues(new Uint8Array(2 ** 20));
  return ReadableStream.from(
    [Buffer.from(before), ...Array(CHUNKS).fill(chunk), Buffer.from(after)].filter(({ length }) => length),
  );
}

export async function transfer(client) {
  const { server } = client;
  const sandbox = await Sandbox.connect(await client.create(), PATIENT);
  const upload = async (type, stream) => {
    const answer = await fetch(await sandbox.uploadUrl("big"), {
      method: "POST",
      headers: { "content-type": type },
      body: stream,
    });
    if (!answer.ok) throw new Error(await answer.text());
  };
  const part = '--edge\r\nContent-Disposition: form-data; name="file"\r\n\r\n';
  const ways = {
    "upload as a stream": () => upload("application/octet-stream", body()),
    "upload as a form": () => upload("multipart/form-data; boundary=edge", body(part, "\r\n--edge--\r\n")),
    download: async () => {
      let size = 0;
      for await (const chunk of (await fetch(await sandbox.downloadUrl("big"))).body) size += chunk.length;
      if (size !== CHUNKS * 2 ** 20) throw new Error(`Downloaded ${size} bytes`);
    },
  };
  for (const [name, action] of Object.entries(ways)) {
    await server.restart();
    const added = await growth(server.pid, action);
    row(`server memory added by a 1 GiB ${name}`, { ours: mib(added), value: added, unit: " MiB", atMost: 100 });
  }
}
