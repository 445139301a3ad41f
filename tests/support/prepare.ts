/** Makes what the tests need from package repositories, which their namespace cannot reach. It is cached. */
import { prepareDebianImage } from "./debian-image.ts";

prepareDebianImage();
for (const file of [...new Bun.Glob("prepare-*.ts").scanSync(import.meta.dir)].sort()) {
  await (await import(`./${file}`)).prepare();
}
