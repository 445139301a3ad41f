/** Debian's Chromium, with a watch on everything that a page of the console must never do. */
import { expect } from "bun:test";
import { readFileSync } from "node:fs";
import { chromium } from "playwright-core";
import { requireIsolation } from "../support/host.ts";

const CHROMIUM = Bun.which("chromium");
const AXE = readFileSync(Bun.resolveSync("axe-core/axe.min.js", import.meta.dir), "utf8");
const QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"];
export const [LAPTOP, TABLET] = [
  { width: 1366, height: 800 },
  { width: 768, height: 1024 },
];

export const noBrowser = CHROMIUM ? undefined : "needs chromium on the PATH";

export function startBrowser() {
  requireIsolation();
  return chromium.launch({ executablePath: CHROMIUM, args: QUIET });
}

export async function linkTo(server, env = {}) {
  const { stdout, stderr, code } = await server.cli(["console"], { env });
  if (code !== 0) throw new Error(stderr);
  return stdout.trim();
}

/** A page in a profile of its own. `faults` collects script errors, breaches of the content policy and requests to other hosts. */
export async function openPage(browser, url, options = {}) {
  const context = await browser.newContext({ viewport: LAPTOP, reducedMotion: "reduce", ...options });
  const page = await context.newPage();
  const { origin } = new URL(url);
  const [faults, requests] = [[], []];
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(`A script opened a dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on("console", (line) => /Content Security Policy|Trusted/.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => {
    requests.push(request.url());
    if (new URL(request.url()).origin !== origin) faults.push(`A request to ${request.url()}`);
  });
  await page.goto(url);
  const button = (name) => page.getByRole("button", { name, exact: true });
  const dialog = page.getByRole("dialog");
  return Object.assign(page, {
    faults,
    requested: requests,
    button,
    dialog,
    visit: (path) => page.goto(`${origin}/console${path}`),
    link: (name) => page.getByRole("link", { name, exact: true }),
    row: (text) => page.getByRole("row").filter({ hasText: text }),
    /** Waits for a text. */
    shows: (text) => page.getByText(text).first().waitFor(),
    /** Fills in the open dialog by its labels, and waits until it has done its work. */
    async answer(verb, fields = {}) {
      const title = await dialog.getByRole("heading").textContent();
      for (const [label, value] of Object.entries(fields))
        await dialog.getByLabel(label, { exact: true }).fill(`${value}`);
      await dialog.getByRole("button", { name: verb, exact: true }).click();
      await page.getByRole("dialog", { name: title, exact: true }).waitFor({ state: "detached" });
    },
    [Symbol.asyncDispose]: () => context.close(),
  });
}

export async function signedIn(browser, server, options = {}, env = {}) {
  const page = await openPage(browser, await linkTo(server, env), options);
  await page.button("Sign out").waitFor();
  return page;
}

/** What axe finds wrong with the page as it is. */
export async function axeFindings(page) {
  await page.evaluate(`globalThis.axe || (() => { ${AXE} })(); 0`);
  const { violations } = await page.evaluate("axe.run()");
  return violations.flatMap(({ id, nodes }) =>
    nodes.map(({ html, failureSummary }) => `${id}: ${html} ${failureSummary}`),
  );
}

/** In both themes, and at a tablet's width nothing may stick out. */
export async function expectAccessible(page) {
  await page.locator(".loading").first().waitFor({ state: "detached" });
  for (const [viewport, colorScheme] of [
    [TABLET, "dark"],
    [LAPTOP, "light"],
  ]) {
    await Promise.all([page.setViewportSize(viewport), page.emulateMedia({ colorScheme })]);
    await page.locator(`[data-theme=${colorScheme}]`).waitFor();
    await page.waitForFunction(() =>
      [...document.querySelectorAll("html, main")].every((box) => box.scrollWidth <= box.clientWidth),
    );
    expect(await axeFindings(page)).toEqual([]);
  }
}

/** Types a line into the open terminal, once it has a prompt, and waits for a text. */
export async function typeInTerminal(page, line, expected) {
  const screen = page.locator(".xterm-rows");
  await screen.getByText("$").first().waitFor();
  await page.keyboard.type(`${line}\n`);
  await screen.getByText(expected).first().waitFor();
}

/** The ID in the page's address. */
export const idIn = (page) => /\/(?:sandboxes|lineage)\/(\w+)/.exec(page.url())[1];
