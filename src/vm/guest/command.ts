/** How a user's command becomes a process: its account, folder and environment. */

import { posix } from "node:path";
import { AenvError } from "../../base/errors.ts";
import type { CommandEntry, NoteEntry } from "../../db/history.ts";
import type { GuestDefaults } from "../../db/manifest.ts";
import { type Account, Accounts } from "./accounts.ts";
import type { Agent } from "./agent.ts";
import { tooLarge } from "./environment.ts";
import { GuestError } from "./errors.ts";
import { GUEST_TOOLS } from "./link.ts";
import type { Attachment, Observer, SpawnOptions } from "./process.ts";

/** Writes one sandbox's history. */
export interface GuestRecorder {
  /** `variables` are the command's own, whose values it keeps out. */
  started(attachment: Attachment, command: CommandEntry, variables: Record<string, string>): Observer | undefined;
  /** As `Agent.attach`. */
  attach(pid: number): Promise<Attachment>;
  note(entry: NoteEntry): void;
}

/** A running sandbox, as the code that serves commands and files sees it. */
export interface Guest {
  agent: Agent;
  defaults: GuestDefaults;
  /** Adds a line to the sandbox's log. */
  note?(message: string): void;
  recorder?: GuestRecorder;
}

export interface Command extends Pick<SpawnOptions, "stdin" | "terminal" | "timeoutMs" | "label" | "keep"> {
  argv: string[];
  user?: string;
  cwd?: string;
  env?: Record<string, string>;
}

export const DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/** Carries PATH past a login shell's /etc/profile, which resets it. A script in /etc/profile.d puts it back. */
export const KEPT_PATH = "AENV_PATH";

/** Without a locale, a shell drops what is typed outside ASCII. */
const TERMINAL_LOCALE: Record<string, string> = { LANG: "C.UTF-8" };
/** The SDKs always ask for /bin/bash. An image without the shell that is asked for gets ours. */
const SHELLS: Set<string> = new Set(["/bin/bash", "bash", "/bin/sh", "sh"]);

/** Relative and `~` paths start at the user's home. An empty one is the default folder. */
export function resolvePath(path: string | undefined, account: Account, defaults: GuestDefaults): string {
  const wanted = path || defaults.workdir || "~";
  return posix.resolve("/", account.home, wanted.replace(/^~(?=\/|$)/, "."));
}

/** A command's variables as it gets them. */
export function withPath(env: Record<string, string>): Record<string, string> {
  const { PATH = DEFAULT_PATH } = env;
  return { PATH, ...env, [KEPT_PATH]: PATH };
}

async function findAccount(agent: Agent, user: string): Promise<Account> {
  using files = await agent.files();
  return (await Accounts.read(files)).resolve(user);
}

export async function startCommand({ agent, defaults, note, recorder }: Guest, command: Command): Promise<Attachment> {
  const [program] = command.argv;
  if (!program) throw new AenvError("invalid", "The command is empty");
  const account = await findAccount(agent, command.user || defaults.user);
  const cwd = resolvePath(command.cwd, account, defaults);
  const own = { HOME: account.home, USER: account.name, LOGNAME: account.name };
  const env = withPath({ ...own, ...(command.terminal && TERMINAL_LOCALE), ...defaults.env, ...command.env });
  const programs = SHELLS.has(program) ? [program, `${GUEST_TOOLS}/bash`] : [program];
  const start = async (folder: string): Promise<Attachment> => {
    const process = await agent.spawn({ ...command, programs, cwd: folder, user: account, env });
    if (!process.joined) note?.(`Process ${process.pid} started as ${account.name}: ${command.argv.join(" ")}`);
    const { argv, env: variables = {}, terminal } = command;
    const entry = { pid: process.pid, argv, user: account.name, cwd: folder, variables: Object.keys(variables) };
    return process.observed(
      recorder?.started(process, { type: "command", ...entry, terminal: terminal && true }, variables),
    );
  };
  try {
    return await start(cwd);
  } catch (error) {
    if (!(error instanceof GuestError)) throw error;
    if (error.step === "join" && error.code === "EAGAIN") return start(cwd);
    if (error.step === "join") throw new AenvError("conflict", "This idempotency key was used for another command");
    if (error.code === "E2BIG") throw tooLarge(command.argv, env);
    // An account such as `nobody` has no home, and may not enter the default folder.
    if (error.step === "cwd" && !command.cwd) return start("/");
    if (error.step === "cwd") {
      const why = error.code === "ENOENT" ? "does not exist" : `cannot be entered (${error.code})`;
      throw new AenvError("invalid", `cwd '${cwd}' ${why}`, { cause: error });
    }
    throw error.step === "exec" ? new AenvError("invalid", error.message, { cause: error }) : error;
  }
}
