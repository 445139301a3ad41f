// The E2B SDK on Node, over HTTPS. It prints what it saw.
const { Sandbox, Volume } = require("e2b");

async function main() {
  const patient = { requestTimeoutMs: 600_000 };
  const sandbox = await Sandbox.connect(process.argv[2], { timeoutMs: 1_800_000, ...patient });
  await sandbox.files.write("note", "over TLS");
  const { stdout } = await sandbox.commands.run("cat note", { timeoutMs: 0 });
  const url = await sandbox.downloadUrl("note", { useSignatureExpiration: 600 });
  const volume = await Volume.create("private");
  await volume.writeFile("/kept", "in a volume", patient);
  const seen = { stdout, url, signed: await (await fetch(url)).text(), kept: await volume.readFile("/kept", patient) };
  console.log(JSON.stringify({ ...seen, volumeToken: volume.token }));
}

void main();
