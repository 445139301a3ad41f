import { Store } from "../data/store.ts";

const CHOICE = "aenv theme";
const system: MediaQueryList = matchMedia("(prefers-color-scheme: dark)");

export const theme: Store<string> = new Store("");

function apply(): void {
  const chosen = localStorage.getItem(CHOICE) ?? (system.matches ? "dark" : "light");
  document.documentElement.dataset.theme = chosen;
  theme.set(chosen);
}

export function switchTheme(): void {
  localStorage.setItem(CHOICE, theme.get() === "dark" ? "light" : "dark");
  apply();
}

/** For what is drawn, and not styled. */
export function colourOf(name: string): string {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

system.addEventListener("change", apply);
apply();
