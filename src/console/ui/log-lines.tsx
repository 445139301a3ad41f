import { type ReactNode, useLayoutEffect, useRef } from "react";
import { formatClock, plain } from "./format.ts";

const MOST = 2000;
const NEAR_END = 40;

/** It stays at the end as lines arrive, unless the reader has scrolled away. */
export function LogLines({ lines }: { lines: { timestamp: string; level: string; message: string }[] }): ReactNode {
  const [scroller, follows] = [useRef<HTMLDivElement>(null), useRef(true)];
  const first = Math.max(lines.length - MOST, 0);
  useLayoutEffect(() => {
    if (follows.current) scroller.current?.scrollTo(0, scroller.current.scrollHeight);
  });
  const onScroll = ({ currentTarget: { scrollHeight, scrollTop, clientHeight } }: { currentTarget: Element }): void => {
    follows.current = scrollHeight - scrollTop - clientHeight < NEAR_END;
  };
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it.
    <div ref={scroller} className="output fill log" role="log" aria-label="Log" tabIndex={0} onScroll={onScroll}>
      {lines.length === 0 && <span className="muted">No lines</span>}
      {first > 0 && <div className="muted">{first} earlier lines are left out</div>}
      {[...lines.entries().drop(first)].map(([number, { timestamp, level, message }]) => (
        <div key={number} className={level}>
          <time className="muted">{formatClock(timestamp)}</time>
          <span>{plain(message)}</span>
        </div>
      ))}
    </div>
  );
}
