/**
 * `sudo tests/run.sh screenshots` makes the README's picture, from real VMs. Given a folder, it instead writes every screen
 * there, empty and full, in both themes and at a tablet's width.
 */
import { join } from "node:path";
import { startHost } from "../support/hosts.ts";
import { pushImage, startRegistry } from "../support/registry.ts";
import { fork, run } from "../support/sandbox.ts";
import { tarOf } from "../support/tar.ts";
import { axeFindings, LAPTOP, openPage, signedIn, startBrowser, TABLET } from "./browser.ts";
import { runJob } from "./job.ts";

const LOOKS = { light: [LAPTOP, "light"], dark: [LAPTOP, "dark"], tablet: [TABLET, "light"] };
const [folder] = process.argv.slice(2);

async function settled(page) {
  await page.waitForTimeout(400);
  await page.locator(".loading").first().waitFor({ state: "detached" });
  await page.waitForTimeout(600);
}

async function shoot(page, name) {
  await settled(page);
  for (const [look, [viewport, colorScheme]] of Object.entries(LOOKS).reverse()) {
    await Promise.all([page.setViewportSize(viewport), page.emulateMedia({ colorScheme })]);
    await page.waitForTimeout(300);
    await page.screenshot({ path: join(folder, `${name}.${look}.png`) });
    for (const finding of await axeFindings(page)) console.log(`${name}, ${look}: ${finding}`);
  }
}

async function tour(page, prefix, paths) {
  for (const [name, path] of Object.entries(paths)) {
    await page.visit(path);
    await shoot(page, `${prefix}-${name}`);
  }
}

async function everyScreen(browser, server, page) {
  const lists = ["sandboxes", "lineage", "templates", "snapshots", "volumes", "builds", "projects"];
  const main = { overview: "", ...Object.fromEntries(lists.map((name) => [name, `/${name}`])) };
  await shoot(await openPage(browser, `${server.url}/console`), "sign-in");
  await tour(page, "empty", main);

  const { parent, rollouts } = await runJob(server);
  const [a, b, c] = rollouts.map(({ sandboxId }) => sandboxId);
  await server.api("POST", `/sandboxes/${a}/snapshots`, { name: "solved" });
  await server.api("POST", "/v2/sandboxes", { templateID: "solved", metadata: { job: "grade-2" } });
  const [ended, paused] = await fork(rollouts[1], 2);
  await Promise.all([ended.kill(), paused.pause(), run(parent, "httpd -p 8080")]);
  await server.api("POST", "/volumes", { name: "datasets" });
  await server.api("POST", "/projects", { name: "vision", maxSandboxes: 4, maxCpus: 16, maxStoredBytes: 2 ** 36 });
  const { key } = (await server.api("POST", "/api-keys", { name: "trainer", project: "vision" })).body;
  await server.api("POST", "/v2/sandboxes", { templateID: "base" }, { "x-api-key": key });
  await using registry = await startRegistry();
  await page.button("Sign out").waitFor();
  await page.visit("/templates");
  await page.button("Pull an image").click();
  await shoot(page, "full-dialog");
  await page.answer("Pull", {
    Image: await pushImage(registry, "tool", { layers: [tarOf([{ path: "a", content: "a" }])] }),
    "Memory, MiB": 256,
  });
  await page.button("Start a sandbox").waitFor();
  await shoot(page, "full-build");
  const tabs = Object.fromEntries(
    ["files", "resources", "network", "log"].map((tab) => [tab, `/sandboxes/${parent.sandboxId}/${tab}`]),
  );
  const pair = `?a=${b}&b=${c}`;
  const more = {
    steps: `/sandboxes/${b}`,
    tree: `/lineage/${b}`,
    compare: `/compare${pair}`,
    diff: `/compare/files${pair}`,
  };
  await tour(page, "full", { ...more, ...tabs, template: "/templates/tool", ...main });
  await page.visit(`/sandboxes/${a}/terminal`);
  await page.button("Start a shell").click();
  await page.locator(".xterm-rows").getByText("$").waitFor();
  await page.keyboard.type("ls --color=auto /; bash test.sh\n");
  await page.shows("add 0 0");
  await shoot(page, "full-terminal");
  await tour(await signedIn(browser, server, {}, { AENV_API_KEY: key }), "project", {
    overview: "",
    projects: "/projects",
  });
  console.log(page.faults.join("\n"));
}

{
  await using server = await startHost({});
  await using browser = await startBrowser();
  if (folder) {
    await everyScreen(browser, server, await signedIn(browser, server));
  } else {
    const page = await signedIn(browser, server, { viewport: { width: 1366, height: 640 }, deviceScaleFactor: 1.5 });
    await page.visit(`/sandboxes/${(await runJob(server)).rollouts[1].sandboxId}`);
    await settled(page);
    await page.screenshot({ path: "docs/console.png" });
  }
  await server.deleteSandboxes();
}
process.exit();
