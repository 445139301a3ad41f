import { AenvError, messageOf } from "../../base/errors.ts";
import { ConsoleApi } from "./api.ts";
import { beginSession, session } from "./session.ts";

/** The key itself is not kept. */
export async function signIn(typed: string): Promise<void> {
  const key = typed.trim();
  if (!/^[!-~]+$/.test(key)) throw new AenvError("invalid", "That is not an API key");
  beginSession((await new ConsoleApi(key).post("/sessions")).token);
}

/** For the link that `aenv console` prints. */
export async function redeemLink(): Promise<void> {
  const { node, code } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (!node || !code) return;
  history.replaceState(null, "", location.pathname + location.search);
  const { token } = session.get();
  session.set({ pending: true });
  await new ConsoleApi("").post("/sessions/redeem", { body: { node, code } }).then(
    (opened) => beginSession(opened.token),
    (error: unknown) => session.set({ token, notice: messageOf(error) }),
  );
}
