import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";
import { SquareTerminal } from "lucide-react";
import { type ReactNode, useEffect, useRef, useState } from "react";
import { plainMessage } from "../../data/guest.ts";
import type { Detail } from "../../data/sandbox.ts";
import { Button, Empty } from "../../ui/layout.tsx";
import { colourOf } from "../../ui/theme.ts";
import { runShell } from "./shell.ts";

/** xterm.js adds style elements, and has no setting for the nonce that the content policy wants of them. */
function allowStyles(): void {
  const { nonce } = document.querySelector("script") as HTMLScriptElement;
  const create = document.createElement.bind(document);
  document.createElement = (name: string, options?: ElementCreationOptions): HTMLElement =>
    name === "style" ? Object.assign(create(name), { nonce }) : create(name, options);
}

allowStyles();

function Screen({ detail, onEnd }: { detail: Detail; onEnd(why: string): void }): ReactNode {
  const holder = useRef<HTMLDivElement>(null);
  // biome-ignore lint/correctness/useExhaustiveDependencies: one shell, for as long as it is shown.
  useEffect(() => {
    const [element, fit, closed] = [holder.current as HTMLDivElement, new FitAddon(), new AbortController()];
    const terminal = new Terminal({
      fontFamily: colourOf("mono"),
      fontSize: 13,
      scrollback: 5000,
      minimumContrastRatio: 4.5,
      theme: { background: colourOf("terminal"), foreground: colourOf("terminal-text") },
      // A guest's links lead nowhere.
      linkHandler: { activate(): void {} },
    });
    terminal.loadAddon(fit);
    terminal.attachCustomKeyEventHandler(({ key, shiftKey }) => !(key === "Tab" && shiftKey));
    terminal.open(element);
    fit.fit();
    terminal.focus();
    const resizes = new ResizeObserver(() => fit.fit());
    resizes.observe(element);
    window.addEventListener("pagehide", () => closed.abort(), { signal: closed.signal });
    void runShell(detail, terminal, closed.signal)
      .then((code) => `The shell has ended, with the exit code ${code}.`)
      .catch((error: unknown) => `The shell was cut off: ${plainMessage(error)}`)
      .then((why) => closed.signal.aborted || onEnd(why));
    return () => {
      closed.abort();
      resizes.disconnect();
      terminal.dispose();
    };
  }, []);
  return (
    <div className="terminal-frame">
      <div ref={holder} />
    </div>
  );
}

export default function TerminalTab({ detail }: { detail: Detail }): ReactNode {
  const [shells, setShells] = useState<number>(history.state?.startsShell ? 1 : 0);
  const [ending, setEnding] = useState<string>();
  const start = (): void => {
    setShells(shells + 1);
    setEnding(undefined);
  };
  const button = (
    <Button icon={SquareTerminal} tone="primary" onClick={start}>
      Start a shell
    </Button>
  );
  if (shells === 0)
    return (
      <Empty title="A shell in this sandbox">
        <p>
          It becomes a step of this sandbox, and can change its files. To leave a rollout as it is, choose “Shell here”
          on a step.
        </p>
        {button}
      </Empty>
    );
  return (
    <>
      <Screen key={shells} detail={detail} onEnd={setEnding} />
      <div className="footer" role="status">
        <span>{ending ?? "Shift+Tab moves out of the terminal. The shell ends when you leave this tab."}</span>
        {ending && button}
      </div>
    </>
  );
}
