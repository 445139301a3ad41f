import { expect, test } from "bun:test";
import { randomBytes } from "node:crypto";

export const MIB = 1 << 20;

export async function* chunksOf(bytes, size = MIB + 7) {
  for (let start = 0; start < bytes.length; start += size) yield bytes.subarray(start, start + size);
}

export function failureOf(work) {
  return work.then(
    () => expect.unreachable(),
    (error) => error,
  );
}

const keysBelow = async (store, prefix) =>
  (await Array.fromAsync<{ key: string }>(store.list(prefix))).map(({ key }) => key).sort();

/** What every kind of store must do. Each call of `open` gives another host's view of one store. */
export function storeSuite(open) {
  test("keeps, replaces and deletes an object", async () => {
    const [store, other] = [await open(), await open()];
    expect([await store.get("a/b/c"), await store.stat("a/b/c")]).toEqual([undefined, undefined]);
    await store.put("a/b/c", Buffer.from("one"));
    const first = await other.stat("a/b/c");
    expect(first).toMatchObject({ key: "a/b/c", size: 3 });
    expect(Math.abs(first.modified - Date.now())).toBeLessThan(600_000);
    expect(await Array.fromAsync(other.list("a/"))).toMatchObject([{ key: "a/b/c", size: 3, version: first.version }]);
    await store.put("a/b/c", Buffer.from("two"));
    expect(String(await other.get("a/b/c"))).toBe("two");
    expect((await other.stat("a/b/c")).version).not.toBe(first.version);
    for (const _ of [1, 2]) await store.delete("a/b/c");
    expect([await other.get("a/b/c"), await keysBelow(other, "a/")]).toEqual([undefined, []]);
  });

  test("lists in the order of keys, from anywhere", async () => {
    const store = await open();
    const keys = ["a/1/x", "a/10", "a/2/y.1", "a/2/y.2", "ab/z", "b"].map((key) => `order/${key}`);
    for (const key of keys.toReversed()) await store.put(key, Buffer.from(key));
    for (const after of [undefined, ...keys, ...["a/1~", "a/2/", "a/2/y", "a/3", "c"].map((key) => `order/${key}`)]) {
      const listed = await Array.fromAsync(store.list("order/", after), ({ key }) => key);
      expect([after, listed]).toEqual([after, keys.filter((key) => key > (after ?? ""))]);
    }
  });

  test("keeps empty objects", async () => {
    const store = await open();
    await store.put("empty/bytes", Buffer.alloc(0));
    await store.put("empty/stream", chunksOf(Buffer.alloc(0)));
    for (const key of ["empty/bytes", "empty/stream"]) {
      expect([(await store.get(key)).length, (await store.read(key, 0, 0)).length]).toEqual([0, 0]);
    }
  });

  test("reads exactly a range, or says why not", async () => {
    const [store, bytes] = [await open(), randomBytes(100_000)];
    await store.put("ranges", bytes);
    for (const [offset, length] of [
      [0, 1],
      [0, 100_000],
      [99_999, 1],
      [4096, 65_536],
    ]) {
      expect((await store.read("ranges", offset, length)).equals(bytes.subarray(offset, offset + length))).toBe(true);
    }
    for (const offset of [99_999, 200_000]) {
      expect((await failureOf(store.read("ranges", offset, 2))).message).toContain("ends before");
    }
    const missing = await failureOf(store.read("no/such", 0, 1));
    expect(missing.kind).toBe("not_found");
    expect(missing.message).toContain(`no/such in the store ${store.url}`);
  });

  test.each([32 * MIB, 49 * MIB + 5])("streams %d bytes", async (size) => {
    const [store, bytes] = [await open(), randomBytes(size)];
    await store.put("large", chunksOf(bytes));
    expect((await store.stat("large")).size).toBe(size);
    expect((await store.read("large", 0, size)).equals(bytes)).toBe(true);
  });

  test("keeps the old object when a write fails or is cancelled", async () => {
    const [store, cancel] = [await open(), new AbortController()];
    await store.put("kept/key", Buffer.from("old"));
    async function* upTo(end) {
      yield Buffer.alloc(17 * MIB);
      expect(String(await store.get("kept/key"))).toBe("old");
      end();
      yield Buffer.alloc(1);
    }
    const broken = upTo(() => {
      throw new Error("the source broke");
    });
    expect((await failureOf(store.put("kept/key", broken))).message).toContain("the source broke");
    await failureOf(
      store.put(
        "kept/key",
        upTo(() => cancel.abort()),
        cancel.signal,
      ),
    );
    expect([String(await store.get("kept/key")), await keysBelow(store, "kept/")]).toEqual(["old", ["kept/key"]]);
  });

  test("lists more than a page, at any depth, and nothing beside the prefix", async () => {
    const store = await open();
    const keys = Array.from({ length: 1010 }, (_, index) => `many/${index % 2 ? "deep/er/" : ""}${index}`);
    const queue = [...keys, "many-more/0"];
    const fill = async () => {
      while (queue.length > 0) await store.put(queue.pop(), Buffer.alloc(0));
    };
    await Promise.all(Array.from({ length: 16 }, fill));
    expect(await keysBelow(store, "many/")).toEqual(keys.sort());
    expect(await store.stat("many/deep")).toBeUndefined();
  });

  test("lets hosts write and delete side by side", async () => {
    const churn = async (name) => {
      const store = await open();
      for (let round = 0; round < 15; round++) {
        await store.put(`busy/folder/${name}`, Buffer.from(name));
        expect(String(await store.get(`busy/folder/${name}`))).toBe(name);
        await store.delete(`busy/folder/${name}`);
      }
    };
    await Promise.all(["a", "b", "c"].map(churn));
  });

  test.each(["", "/a", "a/", "a//b", "../a", "a/./b", "a b", "é"])("refuses the key %j", async (key) => {
    const store = await open();
    for (const call of [() => store.get(key), () => store.put(key, Buffer.alloc(1)), () => store.delete(key)]) {
      expect((await failureOf(call())).kind).toBe("invalid");
    }
  });
}
