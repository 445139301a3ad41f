/** What every screen is made of. */
import type { UseQueryResult } from "@tanstack/react-query";
import type { LucideIcon } from "lucide-react";
import type { ComponentProps, ReactNode } from "react";
import { Link, useLocation } from "wouter";
import { messageOf } from "../../base/errors.ts";
import { oneLine, plain } from "./format.ts";
import { useTitle } from "./url.ts";

interface PageProps {
  title: string;
  /** In place of the title. */
  heading?: ReactNode;
  /** The screen above it, as its path and title. */
  above?: [string, string];
  actions?: ReactNode;
  children: ReactNode;
}

export function Page({ title, heading = title, above, actions, children }: PageProps): ReactNode {
  useTitle(title);
  return (
    <>
      <div className="page-head">
        {above && (
          <Link className="above" href={above[0]}>
            {above[1]}
          </Link>
        )}
        <h1>{heading}</h1>
        <div className="actions">{actions}</div>
      </div>
      {children}
    </>
  );
}

export function Section(props: { title: string; actions?: ReactNode; children: ReactNode }): ReactNode {
  return (
    <section>
      <div className="section-head">
        <h2>{props.title}</h2>
        <div className="actions">{props.actions}</div>
      </div>
      {props.children}
    </section>
  );
}

export function Tabs({ label, tabs }: { label: string; tabs: [href: string, title: string][] }): ReactNode {
  const [location] = useLocation();
  return (
    <nav className="tabs" aria-label={label}>
      {tabs.map(([href, title]) => (
        <Link key={href} href={href} aria-current={href.split("?")[0] === location ? "page" : undefined}>
          {title}
        </Link>
      ))}
    </nav>
  );
}

type ButtonProps = ComponentProps<"button"> & {
  icon?: LucideIcon;
  tone?: "primary" | "danger" | "plain";
  label?: string;
};

/** With a `label`, it shows only its icon. */
export function Button({ icon: Icon, tone, label, children, ...rest }: ButtonProps): ReactNode {
  return (
    <button
      type="button"
      className={`button ${tone ?? (label ? "plain" : "")}`}
      aria-label={label}
      title={label}
      {...rest}
    >
      {Icon && <Icon size={14} aria-hidden />}
      {children}
    </button>
  );
}

export function Facts({ of }: { of: [name: string, value: ReactNode][] }): ReactNode {
  return (
    <dl className="facts">
      {of
        .filter(([, value]) => value !== undefined && value !== false)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}

export function Empty({ title, children }: { title: string; children?: ReactNode }): ReactNode {
  return (
    <div className="empty">
      <strong>{title}</strong>
      {children}
    </div>
  );
}

export function Loading({ what }: { what: string }): ReactNode {
  return (
    <p className="loading" role="status">
      {what}…
    </p>
  );
}

export function Problem({ error, retry }: { error: unknown; retry?(): unknown }): ReactNode {
  return (
    <div className="problem" role="alert">
      <span>{plain(messageOf(error))}</span>
      {retry && <Button onClick={() => retry()}>Try again</Button>}
    </div>
  );
}

/** What was read last stays on the screen while a new reading fails. */
export function Loaded<Data>(props: {
  query: UseQueryResult<Data>;
  what: string;
  children(data: Data): ReactNode;
}): ReactNode {
  const { data, error, refetch } = props.query;
  if (data !== undefined) return props.children(data);
  return error ? <Problem error={error} retry={refetch} /> : <Loading what={props.what} />;
}

/** Text that may be long, and a guest's. */
export function Output({ label, text, tone = "" }: { label: string; text: string; tone?: string }): ReactNode {
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it.
    // biome-ignore lint/a11y/useSemanticElements: no element is both preformatted and a group.
    <pre className={`output ${tone}`} role="group" aria-label={label} tabIndex={0}>
      {plain(text)}
    </pre>
  );
}

export function Toggle(props: { label: string; value: string; onChange(value: string): void }): ReactNode {
  return (
    <label className="toggle">
      <input
        type="checkbox"
        checked={props.value !== ""}
        onChange={({ target }) => props.onChange(target.checked ? "1" : "")}
      />
      {props.label}
    </label>
  );
}

export function Search(props: {
  label: string;
  value: string;
  onChange(value: string): void;
  hint?: string;
}): ReactNode {
  const { label, value, onChange, hint = label } = props;
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={hint}
      value={value}
      onChange={({ target }) => onChange(target.value)}
    />
  );
}

export function Select(props: {
  label: string;
  value: string;
  onChange(value: string): void;
  options: [string, string][];
}): ReactNode {
  const { label, value, onChange, options } = props;
  const all: [string, string][] = options.some(([each]) => each === value) ? options : [...options, [value, value]];
  return (
    <select aria-label={label} value={value} onChange={({ target }) => onChange(target.value)}>
      {all.map(([each, title]) => (
        <option key={each} value={each}>
          {oneLine(title)}
        </option>
      ))}
    </select>
  );
}
