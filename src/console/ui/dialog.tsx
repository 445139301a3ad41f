/** One dialog at a time asks for an action's details, or for consent to it, and stays until that has worked. */
import { type ComponentProps, type ReactNode, type SyntheticEvent, useEffect, useId, useRef, useState } from "react";
import { Store, useStore } from "../data/store.ts";
import { Button, Problem } from "./layout.tsx";

export type Answers = Record<string, string | undefined>;

export interface Question {
  title: string;
  body: ReactNode;
  /** The button that does it. Without `run`, the dialog only tells something. */
  verb?: string;
  danger?: boolean;
  /** A field that was left empty is missing. */
  run?(answers: Answers): Promise<unknown>;
}

export const question: Store<Question | undefined> = new Store<Question | undefined>(undefined);

export function ask(asked: Question): void {
  question.set(asked);
}

export function answersOf(form: HTMLFormElement): Answers {
  return Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, `${value}`.trim() || undefined]));
}

export function numberOf(answer: string | undefined, scale = 1): number | undefined {
  return answer === undefined ? undefined : Math.round(Number(answer) * scale);
}

function Dialog({ asked }: { asked: Question }): ReactNode {
  const element = useRef<HTMLDialogElement>(null);
  const id = useId();
  const [{ busy, error }, setProgress] = useState<{ busy?: boolean; error?: unknown }>({});
  useEffect(() => element.current?.showModal(), []);
  const submit = async (event: SyntheticEvent<HTMLFormElement>): Promise<void> => {
    event.preventDefault();
    if (busy) return;
    setProgress({ busy: true });
    try {
      await asked.run?.(answersOf(event.currentTarget));
      element.current?.close();
    } catch (failure) {
      setProgress({ error: failure });
    }
  };
  return (
    <dialog ref={element} aria-labelledby={id} onClose={() => question.get() === asked && question.set(undefined)}>
      <form onSubmit={submit}>
        <h2 id={id}>{asked.title}</h2>
        {asked.body}
        {error !== undefined && <Problem error={error} />}
        <div className="actions">
          <Button onClick={() => element.current?.close()}>{asked.run && !busy ? "Cancel" : "Close"}</Button>
          {asked.run && (
            <Button type="submit" tone={asked.danger ? "danger" : "primary"} aria-disabled={busy}>
              {busy ? "Working…" : asked.verb}
            </Button>
          )}
        </div>
      </form>
    </dialog>
  );
}

export function Dialogs(): ReactNode {
  const asked = useStore(question);
  return asked && <Dialog key={asked.title} asked={asked} />;
}

export function Field({
  label,
  hint,
  children,
  ...input
}: ComponentProps<"input"> & { label: string; hint?: string }): ReactNode {
  const id = useId();
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      <input id={id} autoComplete="off" spellCheck={false} aria-describedby={hint && `${id}-hint`} {...input} />
      {hint && <small id={`${id}-hint`}>{hint}</small>}
      {children}
    </div>
  );
}

export function Choice(props: {
  label: string;
  name: string;
  options: [value: string, title: string][];
  value?: string;
}): ReactNode {
  const id = useId();
  return (
    <div className="field">
      <label htmlFor={id}>{props.label}</label>
      <select id={id} name={props.name} defaultValue={props.value}>
        {props.options.map(([value, title]) => (
          <option key={value} value={value}>
            {title}
          </option>
        ))}
      </select>
    </div>
  );
}

/** Names what an action is about to remove. */
export function Names({ of }: { of: string[] }): ReactNode {
  const shown = of.slice(0, 8);
  return (
    <ul className="names mono">
      {shown.map((name) => (
        <li key={name}>{name}</li>
      ))}
      {of.length > shown.length && <li className="muted">and {of.length - shown.length} more</li>}
    </ul>
  );
}
