/** The overview, the list, and one sandbox's page. */
import { expect, test } from "bun:test";
import { Sandbox } from "e2b";
import { run } from "../support/sandbox.ts";
import { eventually } from "../support/test-server.ts";
import { expectAccessible, idIn, typeInTerminal } from "./browser.ts";

export function sandboxTests(world) {
  const info = async (id) => (await world.server.api("GET", `/sandboxes/${id}`)).body;
  let sandbox;

  test("an empty server says how to make a first sandbox, and the keyboard alone makes it", async () => {
    const { page, server } = world;
    await page.shows("There are no sandboxes yet");
    await page.shows("so nothing outlives that disk");
    await expectAccessible(page);
    for (const key of ["Tab", "Enter", "Tab", "Enter"]) await page.keyboard.press(key);
    await page.dialog.waitFor();
    await expectAccessible(page);
    await page.keyboard.type("no-such-template\n");
    await page.dialog.getByRole("alert").getByText("was not found").waitFor();
    await page.keyboard.press("Control+A");
    await page.keyboard.type("base");
    await page.keyboard.press("Tab");
    await page.keyboard.type("job=first, note=a=b\n");
    await page.waitForURL(/sandboxes\/\w+/);
    expect(await info(idIn(page))).toMatchObject({ metadata: { job: "first", note: "a=b" }, keepSteps: 10 });
    sandbox = await Sandbox.connect(idIn(page), server.sdk);
  });

  test("a command appears while it runs, and then with its output and exit code", async () => {
    const { page } = world;
    const command = await sandbox.commands.run("read word; echo said $word; exit 3", { background: true, stdin: true });
    await page.shows("still running");
    await sandbox.commands.sendStdin(command.pid, "hello\n");
    await page.getByRole("group", { name: "Output" }).getByText("said hello").waitFor();
    await page.row("read word").getByText("3", { exact: true }).waitFor();
  });

  test("the terminal takes typing, follows the window's size, lets the keyboard out, and ends with its tab", async () => {
    const { page } = world;
    await page.link("Terminal").click();
    await page.button("Start a shell").click();
    await typeInTerminal(page, "echo $$ > shell; [[ é == ? ]] && echo é $((6 * 7))", "é 42");
    await expectAccessible(page);
    const rows = await page.locator(".xterm-rows > div").count();
    await typeInTerminal(page, "printf '\\e[38;2;200;90;1m%s rows\\n' $(stty size | cut -d' ' -f1)", `${rows} rows`);
    await page.keyboard.press("Shift+Tab");
    expect(await page.evaluate(() => document.activeElement.textContent)).toBe("Log");
    await page.keyboard.press("Enter");
    await page.getByRole("log").getByText("/bin/bash -l -i").waitFor();
    await expectAccessible(page);
    await eventually(async () => (await run(sandbox, "kill -0 $(cat shell) 2>/dev/null || echo gone")) === "gone");
  });

  test("files are browsed, shown, uploaded and downloaded, and a replacement asks first", async () => {
    const { page } = world;
    const buffer = Buffer.from(crypto.getRandomValues(new Uint8Array(60_000)));
    const upload = (name, content) =>
      page.locator("input[type=file]").setInputFiles({ name, mimeType: "text/plain", buffer: content });
    await page.link("Files").click();
    await page.link("shell").waitFor();
    await upload("my data #1.bin", buffer);
    const [download] = await Promise.all([
      page.waitForEvent("download"),
      page.button("Download my data #1.bin").click(),
    ]);
    expect([download.suggestedFilename(), buffer.equals(await Bun.file(await download.path()).bytes())]).toEqual([
      "my data #1.bin",
      true,
    ]);
    await expectAccessible(page);
    await upload("shell", Buffer.from("replaced"));
    await page.dialog.getByText("shell").waitFor();
    await page.answer("Replace");
    await page.link("shell").click();
    await page.reload();
    await page.getByRole("group", { name: "The file" }).getByText("replaced").waitFor();
    await page.visit(`/sandboxes/${sandbox.sandboxId}/files?path=/home/missing`);
    await page.getByRole("alert").getByText("/home/missing").waitFor();
    await page.link("home").click();
    await page.link("user").waitFor();
  });

  test("it shows CPU and memory, and ports, and changes the network rules", async () => {
    const { page } = world;
    await run(sandbox, "httpd -p 8080");
    await page.link("CPU and memory").click();
    await page
      .getByRole("figure")
      .filter({ hasText: "Memory" })
      .getByText(/used [\d.]+ MiB/)
      .waitFor();
    await expectAccessible(page);
    await page.link("Network").click();
    await page.row("8080").waitFor();
    expect(await page.getByRole("row").count()).toBe(2);
    await page.button("Change").click();
    await page.answer("Save", { Denied: "0.0.0.0/0", Allowed: "example.com, *.example.com" });
    await page.shows("example.com, *.example.com");
    expect((await info(sandbox.sandboxId)).network).toEqual({
      denyOut: ["0.0.0.0/0"],
      allowOut: ["example.com", "*.example.com"],
    });
    await expectAccessible(page);
  });

  test("it snapshots, rolls back, pauses, resumes and forks", async () => {
    const { page } = world;
    await page.button("Snapshot").click();
    await page.answer("Take snapshot", { Name: "before" });
    await sandbox.files.write("later", "x");
    await page.button("Roll back").click();
    await page.answer("Roll back", { Snapshot: "before" });
    expect(await sandbox.files.exists("later")).toBe(false);
    await page.button("Pause").click();
    await page.button("Resume").click();
    await page.button("Fork").click();
    await page.answer("Fork", { Forks: 2 });
    await page.shows("4 in this tree");
  });

  test("the list follows events, keeps its filters in the URL, and acts on one row or a selection", async () => {
    const { page, server } = world;
    const states = async () =>
      (await server.api("GET", "/v2/sandboxes?metadata=job=first")).body.map(({ state }) => state).join();
    await page.link("Sandboxes").click();
    const other = await Sandbox.create({ ...server.sdk, metadata: { job: "second" } });
    await page.row("job second").getByText("1 running").waitFor();
    await page.button(`Pause ${other.sandboxId}`).click();
    await page.button(`Resume ${other.sandboxId}`).click();
    await page.button(`Pause ${other.sandboxId}`).waitFor();
    await run(other, "true");
    await page.row(other.sandboxId).getByRole("cell", { name: "1", exact: true }).waitFor();

    await page.getByLabel("Select job first").check();
    await page.button("Pause").click();
    await page.row("job first").getByText("3 paused").waitFor();
    await expectAccessible(page);
    await page.getByLabel("State", { exact: true }).selectOption("running");
    await page.getByLabel("Template", { exact: true }).selectOption("base");
    await page.reload();
    await page.shows("1 sandbox");
    await page.getByLabel("State", { exact: true }).selectOption("");
    await page.getByLabel("Metadata", { exact: true }).fill("note=a=b");
    await page.getByLabel("Search").fill("FIRST");
    await page.shows("3 sandboxes");
    await page.getByLabel("Select all").check();
    await page.button("Resume").click();
    await eventually(async () => (await states()) === "running,running,running");

    await page.button("Delete").click();
    await page.dialog.getByText(sandbox.sandboxId).waitFor();
    await page.answer("Cancel");
    expect(await states()).toBe("running,running,running");
    await page.button("Delete").click();
    await page.answer("Delete");
    await page.row("job first").getByText("3 ended").waitFor();
    await page.reload();
    await page.link(sandbox.sandboxId).click();
    await page.shows("Its captures went when it ended");
    await page.link("Files").click();
    await page.shows("This sandbox has ended");
    world.spare = other.sandboxId;
  });

  test("the overview counts, and drains the node", async () => {
    const { page, spare } = world;
    await page.link("Overview").click();
    await page.getByRole("link", { name: /^Running\s*1$/ }).waitFor();
    await page.shows("of 512 MiB configured");
    await page.button("Drain").click();
    await page.dialog.getByText("The 1 running sandbox").waitFor();
    await page.answer("Drain");
    await page.getByRole("link", { name: /^Paused\s*1$/ }).click();
    await page.button(`Delete ${spare}`).click();
    await page.answer("Delete");
    await page.shows("No sandbox matches");
    expect((await info(spare)).code).toBe(404);
  });
}
