/** The token goes in a header, and never in a cookie, which a sandbox's subdomain or another port of the host would get too. */
import { Store } from "./store.ts";

const TOKEN = "aenv session";

export interface Session {
  token?: string;
  /** A link is being exchanged. */
  pending?: boolean;
  /** Why there is no token. */
  notice?: string;
}

const stored = (): Session => ({ token: localStorage.getItem(TOKEN) ?? undefined });

export const session: Store<Session> = new Store(stored());

// Other tabs sign in and out along with this one.
window.addEventListener("storage", ({ key }) => key === TOKEN && session.set(stored()));

export function beginSession(token: string): void {
  localStorage.setItem(TOKEN, token);
  session.set({ token });
}

export function endSession(notice?: string): void {
  localStorage.removeItem(TOKEN);
  session.set({ notice });
}
