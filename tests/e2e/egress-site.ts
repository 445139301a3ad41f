/** Run in a namespace of its own, with a folder that holds cert.pem and key.pem: every site, on every address. */
import { createSocket } from "node:dgram";

const [folder] = process.argv.slice(2);
const asked = [];

async function fetch(request, server) {
  const { hostname, pathname } = new URL(request.url);
  if (pathname === "/asked") return Response.json(asked);
  asked.push(hostname + pathname);
  if (pathname === "/peer") return new Response(server.requestIP(request).address);
  if (pathname === "/large") return new Response("x".repeat(4 << 20));
  if (pathname === "/socket" && server.upgrade(request)) return undefined;
  return new Response(hostname + (await request.text()));
}

const websocket = { message: (socket, message) => void socket.send(message) };
const tls = { cert: Bun.file(`${folder}/cert.pem`), key: Bun.file(`${folder}/key.pem`) };
Bun.serve({ hostname: "0.0.0.0", port: 80, fetch, websocket });
Bun.serve({ hostname: "0.0.0.0", port: 8080, fetch });
Bun.serve({ hostname: "0.0.0.0", port: 443, fetch, tls });
Bun.listen({ hostname: "0.0.0.0", port: 7, socket: { data: (socket, bytes) => void socket.write(bytes) } });
createSocket("udp4")
  .on("message", (_, { address }) => asked.push(`udp from ${address}`))
  .bind(443, () => console.log());
