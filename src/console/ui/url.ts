import { useEffect } from "react";
import { useSearchParams } from "wouter";

/** A value that lives in the URL's query, so that a reload or a link keeps it. */
export function useParam(name: string, fallback = ""): [string, (value: string) => void] {
  const [params, setParams] = useSearchParams();
  const set = (value: string): void => {
    const next = new URLSearchParams(location.search);
    if (value === fallback) next.delete(name);
    else next.set(name, value);
    setParams(next, { replace: true });
  };
  return [params.get(name) ?? fallback, set];
}

export function withQuery(path: string, query: Record<string, string>): string {
  return `${path}?${new URLSearchParams(query)}`;
}

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${title} · aenv`;
  }, [title]);
}
