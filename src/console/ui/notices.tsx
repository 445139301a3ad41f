import { X } from "lucide-react";
import type { ReactNode } from "react";
import { messageOf } from "../../base/errors.ts";
import { Store, useStore } from "../data/store.ts";
import { plain } from "./format.ts";
import { Button } from "./layout.tsx";

const SHOWN_MS = 5000;
const MOST = 4;

interface Notice {
  id: number;
  text: string;
  tone: "busy" | "good" | "bad";
}

export const notices: Store<Notice[]> = new Store<Notice[]>([]);
let lastId = 0;

function dismiss(id: number): void {
  notices.set(notices.get().filter((notice) => notice.id !== id));
}

/** A failure stays until it is dismissed. */
export function tell(text: string, tone: Notice["tone"] = "good", id: number = ++lastId): number {
  notices.set([...notices.get().filter((notice) => notice.id !== id), { id, text, tone }].slice(-MOST));
  if (tone === "good") setTimeout(() => dismiss(id), SHOWN_MS);
  return id;
}

/** Says that something is under way, and then what `work` returns, or why it failed. */
export async function attempt(
  doing: string,
  work: (progress: (text: string) => void) => Promise<string>,
): Promise<void> {
  const id = tell(`${doing}…`, "busy");
  await work((text) => tell(`${doing}: ${text}`, "busy", id)).then(
    (done) => tell(done, "good", id),
    (error: unknown) => tell(`${doing} failed. ${messageOf(error)}`, "bad", id),
  );
}

export function Notices(): ReactNode {
  return (
    <div className="notices" role="status">
      {useStore(notices).map(({ id, text, tone }) => (
        <div key={id} className={`notice ${tone}`}>
          <span>{plain(text)}</span>
          <Button icon={X} label="Dismiss" onClick={() => dismiss(id)} />
        </div>
      ))}
    </div>
  );
}
