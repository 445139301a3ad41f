/** A sandbox whose metadata, commands, output, files and pages all try to run script on the console's origin. */
import { expect, test } from "bun:test";
import { Sandbox } from "e2b";
import { fork, run } from "../support/sandbox.ts";
import { typeInTerminal } from "./browser.ts";

const SCRIPT = "localStorage.stolen=1";
const MARKUP = `<img src=x onerror=${SCRIPT}><svg onload=${SCRIPT}>`;
/** Answers with the request that it got. */
const MIRROR = `#!/bin/bash
while read -r line && [ -n "\${line%$'\\r'}" ]; do request+="$line "; done
printf 'HTTP/1.0 200 OK\\r\\nContent-Type: text/html\\r\\n\\r\\n<script>${SCRIPT}</script>%s' "$request"`;

export function hostileTests(world) {
  let sandbox;
  const expectUnharmed = async () => {
    const found = await world.page.evaluate(() => [
      localStorage.stolen,
      document.querySelectorAll("img, iframe, svg[onload]").length,
    ]);
    expect(found).toEqual([undefined, 0]);
  };

  test("a guest's metadata, output and file names stay text on every screen", async () => {
    const { page, server } = world;
    sandbox = await Sandbox.create({
      ...server.sdk,
      metadata: { job: MARKUP, [MARKUP]: "javascript:alert(1)", constructor: "x" },
    });
    const [{ sandboxId: id }, [sibling]] = [sandbox, await fork(sandbox)];
    await sandbox.files.write([
      { path: MARKUP, data: `<script>${SCRIPT}</script>` },
      { path: "page.html", data: `<script>${SCRIPT}</script>` },
      { path: "image.svg", data: `<svg xmlns="http://www.w3.org/2000/svg" onload="${SCRIPT}"/>` },
      { path: "script.js", data: SCRIPT },
      { path: "harmless\u202egpj.sh", data: "" },
      { path: "mirror", data: MIRROR },
    ]);
    await run(sandbox, `echo '${MARKUP}' | tee /dev/stderr; printf '\\e]8;;javascript:alert(1)\\aLINK\\e]8;;\\a'`);
    const pair = `?a=${sibling.sandboxId}&b=${id}`;
    const file = `/sandboxes/${id}/files?path=${encodeURIComponent(MARKUP)}`;
    for (const path of ["/sandboxes", "/lineage", `/lineage/${id}`, `/compare${pair}`, `/compare/files${pair}`, file]) {
      await page.visit(path);
      await page.getByRole("main").getByText("<img src=x onerror").locator("visible=true").first().waitFor();
      await expectUnharmed();
    }
    await page.getByRole("group", { name: "The file" }).getByText(`<script>${SCRIPT}</script>`).waitFor();
    await page.link("user").click();
    await page.link("harmless\ufffdgpj.sh").waitFor();
    await page.link("Steps").click();
    await page.getByRole("group", { name: "Errors" }).getByText(MARKUP).waitFor();
    await page.link("Log").click();
    await page.getByRole("log").getByText(MARKUP).waitFor();
    await page.link("Terminal").click();
    await page.button("Start a shell").click();
    await typeInTerminal(
      page,
      "clear; ls -1; printf '\\e]0;title\\a\\e]8;;http://evil.localhost\\aLI%s\\e]8;;\\a\\n' NK",
      "LINK",
    );
    const { x, y } = await page.locator(".xterm-rows").getByText("LINK").boundingBox();
    await page.mouse.click(x + 5, y + 5);
    expect([await page.title(), page.context().pages().length]).toEqual([`${id} · aenv`, 1]);
    await expectUnharmed();
    await sibling.kill();
  });

  test("a guest's file is never a page or a script of the console's origin", async () => {
    const { page } = world;
    const tab = await page.context().newPage();
    for (const name of ["page.html", "image.svg"]) {
      const url = await sandbox.downloadUrl(name);
      const [download] = await Promise.all([tab.waitForEvent("download"), tab.goto(url).catch(() => undefined)]);
      expect(download.suggestedFilename()).toBe(name);
    }
    const proxied = await tab.goto(`${world.server.url}/proxy/page.html`);
    expect([proxied.status(), proxied.headers()["content-type"]]).toEqual([400, expect.stringContaining("json")]);
    await tab.close();

    // As if markup had got into the page after all.
    const refusals = await page.evaluate(
      async (url) => {
        const attempts = [
          () => document.body.insertAdjacentHTML("beforeend", "<b>"),
          () => Object.assign(document.createElement("script"), { src: url }),
          () => navigator.serviceWorker.register(url),
          () => fetch("http://evil.localhost/"),
        ];
        return (await Promise.allSettled(attempts.map((attempt) => Promise.try(attempt)))).map(({ status }) => status);
      },
      await sandbox.downloadUrl("script.js"),
    );
    expect(refusals).toEqual(["rejected", "rejected", "rejected", "rejected"]);
    await page.visit(`/sandboxes/${sandbox.sandboxId}/network`);
    expect(page.faults.splice(0).join()).toContain("Content Security Policy");
    await expectUnharmed();
  });

  test("a guest's port is another origin, which gets no credential and can neither call nor frame the console", async () => {
    const { page, server } = world;
    await run(sandbox, "chmod +x mirror");
    await sandbox.commands.run("nc -ll -p 8081 -e ./mirror", { background: true, timeoutMs: 0 });
    const token = await page.evaluate(() => localStorage["aenv session"]);
    await page.reload();
    const [tab] = await Promise.all([page.context().waitForEvent("page"), page.row("8081").getByRole("link").click()]);
    await tab.getByText("GET / HTTP").waitFor();
    expect(await tab.textContent("body")).not.toMatch(/aenvs_|e2b_|cookie|referer/i);
    expect(await tab.evaluate(() => [opener, Object.keys(localStorage)])).toEqual([null, ["stolen"]]);
    await tab.goto(new URL("/console", tab.url()).href);
    await tab.getByText("GET /console HTTP").waitFor();

    const reached = await tab.evaluate(
      async ([origin, token]) => {
        const socket = new WebSocket(`${origin.replace("http", "ws")}/console`);
        const opened = new Promise((resolve) =>
          Object.assign(socket, { onopen: () => resolve(true), onerror: () => resolve(false) }),
        );
        const called = fetch(`${origin}/v2/sandboxes`, { headers: { "x-api-key": token } }).then(Boolean, () => false);
        const frame = Object.assign(document.createElement("iframe"), { src: `${origin}/console` });
        await new Promise((resolve) => document.body.append(Object.assign(frame, { onload: resolve })));
        return [await opened, await called];
      },
      [server.url, token],
    );
    expect([reached, await tab.frames()[1].title()]).toEqual([[false, false], expect.not.stringContaining("aenv")]);
    await tab.close();

    const headers = { "e2b-sandbox-id": sandbox.sandboxId, "e2b-sandbox-port": "8081", "x-api-key": token };
    expect(await (await fetch(`${server.url}/proxy/`, { headers })).text()).toMatch(/^(?!.*aenvs_).*GET \/ HTTP/s);
    expect(page.requested.filter((url) => /aenvs_|e2b_|code=/.test(url))).toEqual([]);
    await expectUnharmed();
    await server.deleteSandboxes();
  });
}
