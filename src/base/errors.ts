/** What kind of failure it was. `src/http/api/errors.ts` alone turns these into HTTP statuses. */
export type ErrorKind =
  | "invalid"
  | "unauthorized"
  | "forbidden"
  | "not_found"
  | "conflict"
  | "too_large"
  | "exhausted"
  | "no_space"
  | "unsupported"
  | "unreachable"
  | "unavailable"
  | "timeout"
  | "internal";

/** A failure whose message is fit for the user: what failed, on what, why, and what to do next. */
export class AenvError extends Error {
  constructor(
    readonly kind: ErrorKind,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
    this.name = "AenvError";
  }
}

export function messageOf(error: unknown): string {
  // `await using` wraps the first failure when a clean-up fails too. The first one is the cause.
  if (error instanceof SuppressedError) return messageOf(error.suppressed);
  return error instanceof Error ? error.message : String(error);
}

/** The symbolic errno of a system error, such as `ENOENT`. */
export function codeOf(error: unknown): string | undefined {
  const code = (error as { code?: unknown } | null | undefined)?.code;
  return typeof code === "string" ? code : undefined;
}

export function kindOf(error: unknown): ErrorKind {
  if (error instanceof SuppressedError) return kindOf(error.suppressed);
  if (error instanceof AenvError) return error.kind;
  return ["ENOSPC", "EDQUOT", "SQLITE_FULL"].includes(codeOf(error) ?? "") ? "no_space" : "internal";
}

/** Whether the other side could not answer, which may pass. */
export function isOutage(error: unknown): boolean {
  return ["unreachable", "unavailable", "timeout", "exhausted"].includes(kindOf(error));
}

/** Puts what was being done in front of a failure's message, and keeps its kind. */
export function explain(doing: string, error: unknown): AenvError {
  return new AenvError(kindOf(error), `${doing}: ${messageOf(error)}`, { cause: error });
}

/** Runs `work`, which may be asynchronous, and explains its failure so. */
export function explaining<T>(doing: string, work: () => T): T {
  const fail = (error: unknown): never => {
    throw explain(doing, error);
  };
  try {
    const result = work();
    return result instanceof Promise ? (result.catch(fail) as T) : result;
  } catch (error) {
    return fail(error);
  }
}

/** A refusal for lack of capacity, as in "This host is short of memory". Harbor waits for room only if it reads E2B's words. */
export function noRoom(why: string, what: "sandboxes" | "builds", next: string): AenvError {
  return new AenvError("exhausted", `${why}, so it has reached its maximum number of concurrent ${what}. ${next}`);
}
