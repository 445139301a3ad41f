/** Makes what the tests need from package repositories, which their namespace cannot reach. It is cached. */
import { prepareDebianImage } from "./debian-image.ts";

const [only] = process.argv.slice(2);
if (only) {
  await (await import(`./${only}`)).prepare();
} else {
  // Each in a process of its own, since they block.
  const files = [...new Bun.Glob("prepare-*.ts").scanSync(import.meta.dir)];
  const children = files.map((file) => Bun.spawn([process.execPath, import.meta.path, file], { stdout: "inherit" }));
  prepareDebianImage();
  if ((await Promise.all(children.map((child) => child.exited))).some(Boolean)) process.exit(1);
}
