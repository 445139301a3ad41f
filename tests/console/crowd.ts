/** A server of stand-in guests, whose database is given many copies of one paused sandbox, and one long history. */
import { Database } from "bun:sqlite";
import { join } from "node:path";
import { randomId } from "../../src/base/ids.ts";
import { standInHost } from "../stand-in/host.ts";
import { TestServer } from "../support/test-server.ts";

/** The first `tree` sandboxes are one family, in which each step is forked four ways. The first has `steps` commands. */
export async function startCrowd({ sandboxes, tree, steps }) {
  const server = new TestServer();
  await server.start(await standInHost());
  const { sandboxID: root } = (await server.api("POST", "/v2/sandboxes", { templateID: "base" })).body;
  await server.api("POST", `/sandboxes/${root}/pause`);
  await server.stop();
  const ids = [root, ...Array.from({ length: sandboxes - 1 }, randomId)];
  {
    using db = new Database(join(server.home, "aenv.db"));
    const one = (query) => db.query(query).get();
    const insert = (table, row) =>
      db.query(`INSERT INTO ${table} VALUES (${Object.keys(row).map(() => "?")})`).run(...Object.values(row));
    const [record, profile, last] = [
      one("SELECT * FROM sandboxes"),
      one("SELECT * FROM profiles"),
      one("SELECT * FROM history ORDER BY position DESC"),
    ];
    db.run("BEGIN");
    for (const [number, id] of ids.entries().drop(1)) {
      const metadata = { job: `train-${Math.floor(number / 500)}`, rollout: `${number}` };
      const origin =
        number < tree ? JSON.stringify({ kind: "sandbox", id: ids[Math.floor((number - 1) / 4) * 4] }) : profile.origin;
      const settings = JSON.stringify({ ...JSON.parse(record.settings), metadata });
      insert("sandboxes", {
        ...record,
        id,
        settings,
        access_token: id,
        started_at: record.started_at - sandboxes + number,
      });
      insert("profiles", { ...profile, id, origin, metadata: JSON.stringify(metadata) });
    }
    let { position, seq } = last;
    const append = (step, entry, resultOf = null) => {
      const cursor = JSON.stringify({ seq: ++seq, step, bytes: 0, open: [] });
      insert("history", {
        ...last,
        position: ++position,
        seq,
        result_of: resultOf,
        cursor,
        entry: JSON.stringify(entry),
      });
    };
    for (let step = 1; step <= steps; step++) {
      const text = `result of ${step}.\n`.repeat(20);
      append(step, { type: "command", pid: step, argv: ["try", `${step}`], user: "user", cwd: "/", variables: [] });
      append(
        step,
        { type: "result", stdout: { text, bytes: text.length }, ending: { exitCode: Number(step % 1000 === 0) } },
        step,
      );
    }
    db.run("COMMIT");
  }
  await server.start();
  const close = async () => {
    await server.stop();
    using db = new Database(join(server.home, "aenv.db"));
    db.run("DELETE FROM sandboxes");
    await server.start();
    await server.close();
  };
  return Object.assign(server, { ids, [Symbol.asyncDispose]: close });
}
