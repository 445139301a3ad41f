/** Other nodes' reads reach the daemon through their server, as HTTP on a Unix socket of their own. */
import { once } from "node:events";
import { rmSync } from "node:fs";
import { createServer } from "node:http";
import { explain } from "../../../base/errors.ts";
import { parseQuery } from "../remote/peer-reply.ts";
import type { PeerServer } from "../remote/peer-server.ts";

/** The server has checked who asks, and passes on only the query. Returns `path`. */
export async function listenForPeers(
  path: string,
  peers: PeerServer,
  onError: (error: unknown) => void,
): Promise<string> {
  // The server keeps its connections, and a read that met one being closed would fail.
  const server = createServer({ keepAliveTimeout: 0 }, async ({ url = "" }, response) => {
    try {
      response.end(await peers.answer(parseQuery(new URLSearchParams(url.slice(url.indexOf("?"))))));
    } catch (error) {
      onError(explain("Cannot answer another node's read", error));
      response.writeHead(500).end();
    }
  });
  rmSync(path, { force: true });
  await once(server.listen(path), "listening");
  return path;
}
