/** Small things that stand in rows and headings. */
import { type ReactNode, useEffect, useState } from "react";
import { Link } from "wouter";
import { relativeTime } from "../../../cli/output/units.ts";
import { oneLine } from "./format.ts";

const TONES: Record<string, string> = {
  running: "good",
  ready: "good",
  building: "info",
  paused: "warn",
  waiting: "warn",
  draining: "warn",
  warn: "warn",
  unresponsive: "bad",
  error: "bad",
  fail: "bad",
};

export function Status({ of }: { of: string }): ReactNode {
  return <span className={`status ${TONES[of] ?? "quiet"}`}>{of}</span>;
}

export function Exit({ code }: { code: number | undefined }): ReactNode {
  if (code === undefined) return <span className="muted">–</span>;
  return <span className={`badge ${code === 0 ? "good" : "bad"}`}>{code}</span>;
}

export function SandboxLink({ id }: { id: string }): ReactNode {
  return (
    <Link className="mono" href={`/sandboxes/${encodeURIComponent(id)}`}>
      {id}
    </Link>
  );
}

export function Pairs({ of, except, most }: { of: Record<string, string>; except?: string; most: number }): ReactNode {
  const pairs = Object.entries(of).filter(([key]) => key !== except);
  return (
    <span className="pairs">
      {pairs.slice(0, most).map(([key, value]) => (
        <span className="pair" key={key} title={oneLine(`${key}=${value}`)}>
          <span className="muted">{oneLine(key)}</span> {oneLine(value)}
        </span>
      ))}
      {pairs.length > most && <span className="muted">+{pairs.length - most}</span>}
    </span>
  );
}

export function Ago({ time }: { time: string | number }): ReactNode {
  const [, setNow] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), 5000);
    return () => clearInterval(timer);
  }, []);
  const date = new Date(time);
  return (
    <time dateTime={date.toISOString()} title={date.toLocaleString()}>
      {Math.abs(Date.now() - date.getTime()) < 5000 ? "just now" : relativeTime(date.toISOString())}
    </time>
  );
}

export function Gauge(props: { used: number; limit?: number; show(amount: number): string }): ReactNode {
  const { used, limit, show } = props;
  const share = limit === undefined ? 0 : Math.min(limit > 0 ? used / limit : 1, 1);
  return (
    <span className="gauge">
      <span>
        {show(used)}
        {limit !== undefined && <span className="muted"> of {show(limit)}</span>}
      </span>
      {limit !== undefined && (
        <span className={`bar ${share >= 0.9 ? "warn" : ""}`}>
          <span style={{ width: `${100 * share}%` }} />
        </span>
      )}
    </span>
  );
}
