import { afterEach, beforeEach, expect, setSystemTime, test } from "bun:test";
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Uploads } from "../../../src/template/uploads.ts";

const HOUR = 3_600_000;
const HASH = "0123456789abcdef";
let folder;
let uploads;

beforeEach(() => {
  folder = mkdtempSync(join(tmpdir(), "aenv-uploads-"));
  uploads = new Uploads(folder, console, 10);
});
afterEach(() => {
  setSystemTime();
  rmSync(folder, { recursive: true });
});

test("an upload that is too large leaves the earlier one, and nothing else", async () => {
  await uploads.store(HASH, uploads.permit(HASH), [Buffer.from("first")]);
  const large = [Buffer.alloc(6), Buffer.alloc(6)];
  await expect(uploads.store(HASH, uploads.permit(HASH), large)).rejects.toThrow("over 10 bytes");
  expect(readdirSync(folder)).toEqual([HASH]);
  expect(Buffer.concat(await Array.fromAsync(uploads.read(HASH))).toString()).toBe("first");
});

test("a permit lasts an hour, and an archive a day from its last use", async () => {
  const permit = uploads.permit(HASH);
  const unused = "unused-archive";
  for (const hash of [HASH, unused]) await uploads.store(hash, uploads.permit(hash), [Buffer.from("x")]);
  setSystemTime(Date.now() + 2 * HOUR);
  await expect(uploads.store(HASH, permit, [Buffer.from("y")])).rejects.toThrow("expired");
  expect(await uploads.renew(HASH)).toBe(true);
  setSystemTime(Date.now() + 23 * HOUR);
  await uploads.sweep();
  expect(readdirSync(folder)).toEqual([HASH]);
});

test("a hash cannot name a path", async () => {
  await expect(uploads.renew("../elsewhere")).rejects.toThrow("A files hash is");
});
