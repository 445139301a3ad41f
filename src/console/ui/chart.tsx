import { type ReactNode, useEffect, useRef, useState } from "react";
import Plot from "uplot";
import { useStore } from "../data/store.ts";
import { colourOf, theme } from "./theme.ts";

const HEIGHT = 150;
const FONT = "11px Inter, system-ui, sans-serif";

interface ChartProps {
  title: string;
  /** In milliseconds. */
  times: number[];
  /** One or two. */
  series: Record<string, number[]>;
  show(value: number): string;
  /** The axis reaches at least this far. */
  top: number;
  /** For bytes, whose marks fall on powers of two. */
  binary?: boolean;
  /** Each stands from its time to the next, so the last time only ends one. */
  bars?: boolean;
}

/** Marks at least a second apart, as a time of day, or as a date once they are days apart. */
function timeMarks(_: Plot, marks: number[], _axis: number, _space: number, step: number): string[] {
  const format: Intl.DateTimeFormatOptions =
    step >= 86_400_000 ? { day: "numeric", month: "short" } : { timeStyle: step < 60_000 ? "medium" : "short" };
  return marks.map((time) => new Date(time).toLocaleString("en-GB", format));
}

/** At least a minute, which ends with the last time. */
function spanOf(times: ArrayLike<number>): [number, number] {
  const last = times[times.length - 1] ?? Date.now();
  return [Math.min(times[0] ?? last, last - 60_000), last];
}

function optionsOf({ series, show, top, binary, bars }: ChartProps, width: number): Plot.Options {
  const line = { stroke: colourOf("line"), width: 1 };
  const axis = { stroke: colourOf("muted"), font: FONT, grid: line, ticks: { show: false } };
  const powers = binary ? { incrs: Array.from({ length: 50 }, (_, power) => 2 ** power) } : {};
  const styled = (colour: string, index: number): Plot.Series => {
    const points = { show: (plot: Plot): boolean => plot.data[0].length < 2 };
    if (index > 0) return { stroke: colour, width: 1.5, dash: bars ? [4, 4] : [], points };
    if (!bars) return { stroke: colour, fill: `${colour}1f`, width: 1.5, points };
    return { fill: colour, width: 0, points, paths: Plot.paths.bars?.({ size: [0.8, 40], align: 1 }) };
  };
  return {
    width,
    height: HEIGHT,
    ms: 1,
    padding: [8, 24, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false } },
    scales: {
      x: { range: ({ data: [times] }) => spanOf(times) },
      y: { range: (_, _least, most) => [0, Math.max(top, most * 1.05)] },
    },
    axes: [
      { ...axis, grid: { show: false }, size: 26, space: 80, values: timeMarks },
      { ...axis, ...powers, size: 62, space: 28, values: (_, marks) => marks.map(show) },
    ],
    series: [{}, ...Object.keys(series).map((_, index) => styled(colourOf(`series-${index}`), index))],
  };
}

export function Chart(props: ChartProps): ReactNode {
  const { title, times, series, show } = props;
  const [holder, plot] = [useRef<HTMLDivElement>(null), useRef<Plot>(null)];
  const [pointed, setPointed] = useState<number>();
  const colours = useStore(theme);
  const data: Plot.AlignedData = [times, ...Object.values(series)];
  // biome-ignore lint/correctness/useExhaustiveDependencies: only a theme or a scale needs a new plot, and data do not.
  useEffect(() => {
    const element = holder.current as HTMLDivElement;
    const hooks = { setCursor: [({ cursor }: Plot) => setPointed(cursor.idx ?? undefined)] };
    const drawn = new Plot({ ...optionsOf(props, element.clientWidth), hooks }, data, element);
    const resizes = new ResizeObserver(() => drawn.setSize({ width: element.clientWidth, height: HEIGHT }));
    resizes.observe(element);
    plot.current = drawn;
    return () => {
      resizes.disconnect();
      drawn.destroy();
    };
  }, [colours, props.top]);
  // biome-ignore lint/correctness/useExhaustiveDependencies: `data` is made of these.
  useEffect(() => plot.current?.setData(data), [times, series]);
  const at = pointed ?? times.length - (props.bars ? 2 : 1);
  return (
    <figure className="card chart">
      <figcaption>
        <strong>{title}</strong>
        {pointed !== undefined && <span className="muted">{new Date(times[at] ?? 0).toLocaleString("en-GB")}</span>}
        {Object.entries(series).map(([name, values], index) => (
          <span key={name} className={`key series-${index}`}>
            <span className="muted">{name}</span> {show(values[at] ?? 0)}
          </span>
        ))}
      </figcaption>
      <div ref={holder} role="img" aria-label={`${title} over time`} />
    </figure>
  );
}
