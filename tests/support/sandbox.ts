import { Sandbox } from "e2b";

/** Guests are emulated, some of them twice over, so no default deadline of the SDK's is safe. */
export const PATIENT = { timeoutMs: 1_800_000, requestTimeoutMs: 600_000 };

/** The options that point an SDK call at one server. */
export function sdkOf(server) {
  return { apiUrl: server.url, sandboxUrl: server.url, apiKey: server.apiKey, ...PATIENT };
}

export function create(template = "base", options = {}) {
  return Sandbox.create(template, { ...PATIENT, ...options });
}

/** A command's output, trimmed. */
export async function run(sandbox, command, options = {}) {
  return (await sandbox.commands.run(command, { timeoutMs: 0, ...options })).stdout.trim();
}

export async function fork(sandbox, count = 1) {
  const children = await sandbox.fork({ count, ...PATIENT });
  for (const child of children) if (child instanceof Error) throw child;
  return children;
}

export async function cycle(sandbox) {
  await sandbox.pause(PATIENT);
  await sandbox.connect(PATIENT);
}
