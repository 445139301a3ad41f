// biome-ignore-all lint/a11y: only the rows on the screen exist, which the elements of a table cannot lay out.
import { useVirtualizer } from "@tanstack/react-virtual";
import { type CSSProperties, type KeyboardEvent, type ReactNode, useEffect, useId, useRef } from "react";

export const ROW_HEIGHT = 34;

export interface Column<Item> {
  title: string;
  /** In place of the title. With null, only screen readers get that. */
  header?: ReactNode;
  /** A grid track, or pixels. */
  width: string | number;
  cell(item: Item): ReactNode;
  align?: "end";
  /** A narrow window leaves it out. */
  minor?: boolean;
}

interface TableProps<Item> {
  label: string;
  columns: Column<Item>[];
  items: Item[];
  keyOf(item: Item): string | number;
  /** Whether it takes the rest of the window. */
  fill?: boolean;
  classOf?(item: Item): string;
  /** For an item that is one cell across all columns. */
  across?(item: Item): ReactNode;
  /** The index of the row to keep in view. With `onSelect`, the arrow keys move it. */
  current?: number;
  onSelect?(item: Item): void;
  onVisible?(items: Item[]): void;
}

const MOVES: Record<string, number> = { ArrowDown: 1, ArrowUp: -1, PageDown: 15, PageUp: -15, End: 1e9, Home: -1e9 };

function tracksOf<Item>(columns: Column<Item>[]): string {
  return columns.map(({ width }) => (typeof width === "number" ? `${width}px` : `minmax(0, ${width})`)).join(" ");
}

export function Table<Item>(props: TableProps<Item>): ReactNode {
  const { label, columns, items, keyOf, current = -1, onSelect, onVisible } = props;
  const [scroller, id] = [useRef<HTMLDivElement>(null), useId()];
  // Rows that arrive must not pull the view away from where the reader has scrolled.
  const wandered = useRef(false);
  const wander = (): void => {
    wandered.current = true;
  };
  const virtual = useVirtualizer({
    count: items.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => ROW_HEIGHT,
    overscan: 8,
    scrollMargin: ROW_HEIGHT,
    scrollPaddingStart: ROW_HEIGHT,
  });
  const shown = virtual.getVirtualItems();
  useEffect(() => onVisible?.(shown.map(({ index }) => items[index] as Item)));
  useEffect(() => {
    if (current >= 0 && !wandered.current) virtual.scrollToIndex(current);
  }, [current, virtual]);

  const onKeyDown = (event: KeyboardEvent): void => {
    const move = MOVES[event.key];
    const next = move && items[Math.max(0, Math.min(current + move, items.length - 1))];
    if (move) wandered.current = !onSelect;
    if (!next || !onSelect) return;
    event.preventDefault();
    onSelect(next);
  };
  const classOf = ({ align, minor }: Column<Item>): string => `${align ?? ""} ${minor ? "minor" : ""}`;
  const cellRole = onSelect ? "gridcell" : "cell";
  const tracks = { "--wide": tracksOf(columns), "--narrow": tracksOf(columns.filter(({ minor }) => !minor)) };
  return (
    <div
      ref={scroller}
      className={`table ${props.fill ? "fill" : ""}`}
      style={tracks as CSSProperties}
      role={onSelect ? "grid" : "table"}
      aria-label={label}
      aria-rowcount={items.length + 1}
      aria-activedescendant={onSelect && shown.some(({ index }) => index === current) ? `${id}-${current}` : undefined}
      tabIndex={0}
      onKeyDown={onKeyDown}
      onWheel={wander}
      onPointerDown={wander}
    >
      <div className="row head" role="row" aria-rowindex={1}>
        {columns.map((column) => (
          <div key={column.title} role="columnheader" className={classOf(column)}>
            {column.header}
            <span className={column.header === undefined ? "" : "unseen"}>{column.title}</span>
          </div>
        ))}
      </div>
      <div role="rowgroup" style={{ height: virtual.getTotalSize() }}>
        {shown.map(({ index }) => {
          const item = items[index] as Item;
          const across = props.across?.(item);
          return (
            <div
              key={keyOf(item)}
              id={`${id}-${index}`}
              className={`row ${props.classOf?.(item) ?? ""} ${index === current ? "current" : ""}`}
              style={{ transform: `translateY(${index * ROW_HEIGHT}px)` }}
              role="row"
              aria-rowindex={index + 2}
              aria-selected={onSelect && index === current}
              onClick={() => onSelect?.(item)}
            >
              {across ? (
                <div role={cellRole} className="across">
                  {across}
                </div>
              ) : (
                columns.map((column) => (
                  <div key={column.title} role={cellRole} className={classOf(column)}>
                    {column.cell(item)}
                  </div>
                ))
              )}
            </div>
          );
        })}
      </div>
    </div>
  );
}
