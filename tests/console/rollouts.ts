/** What did a rollout do, where did it part from its siblings, and what was in it at that step? */
import { expect, test } from "bun:test";
import { Sandbox } from "e2b";
import { run } from "../support/sandbox.ts";
import { eventually } from "../support/test-server.ts";
import { expectAccessible, idIn, typeInTerminal } from "./browser.ts";
import { runJob } from "./job.ts";

export function rolloutTests(world) {
  let parent, honest, failing, cheating;

  test("the tree has each branch's state and exit code, and two are compared by steps and by files", async () => {
    const { page, server } = world;
    const job = await runJob(server);
    [parent, honest, failing, cheating] = [job.parent, ...job.rollouts].map(({ sandboxId }) => sandboxId);
    await server.api("POST", `/sandboxes/${honest}/snapshots`, { name: "solved" });
    await page.visit("/lineage");
    await page.link(parent).waitFor();
    await expectAccessible(page);
    await page.link(parent).click();
    await page.row("solved:default").getByText(`from ${honest}`).waitFor();
    const cells = async (id) =>
      (
        await page
          .getByRole("row")
          .filter({ has: page.link(id) })
          .getByRole("cell")
          .allTextContents()
      ).slice(2, 6);
    expect(await cells(failing)).toEqual(["running", expect.stringContaining("rollout 1"), "6", "1"]);
    expect(await cells(cheating)).toEqual(["running", expect.stringContaining("rollout 2"), "6", "0"]);
    for (const id of [honest, cheating]) await page.getByLabel(`Compare ${id}`).click();
    await expectAccessible(page);
    await page.button("Compare").click();
    await page.shows("They share 3 steps. They first differ at step 4, in its command.");
    await page.getByRole("grid").press("End");
    await page.getByRole("region", { name: "The step in A" }).getByText("ok    add 2 3 = 5").waitFor();
    await page.getByRole("region", { name: "The step in B" }).getByText("No output.").waitFor();
    await expectAccessible(page);
    await page.link("Files").click();
    await page.reload();
    await page.row("/home/user/test.sh").getByText("differs").waitFor();
    await expectAccessible(page);
  });

  test("steps are searched and walked, and one shows the files that it changed", async () => {
    const { page } = world;
    await page.visit(`/sandboxes/${cheating}`);
    await page.getByLabel("Search commands and output").fill("3 of 3 tests FAILED, no");
    await page.shows("No step matches");
    await page.getByLabel("Search commands and output").fill("");
    await page.getByLabel("Only failed").click();
    await page.getByRole("heading", { name: "Step 3" }).waitFor();
    await page.getByLabel("Only failed").click();
    await page.getByRole("heading", { name: "Step 6" }).waitFor();
    await page.getByRole("grid").press("ArrowUp");
    await page.reload();
    await page.getByRole("heading", { name: "Step 5" }).waitFor();
    await expectAccessible(page);
    await page.link("Changed files").click();
    await page.shows("1 file");
    await page.row("/home/user/test.sh").waitFor();
  });

  test("a fork from an earlier step has that step's files, and so has a shell there", async () => {
    const { page, server } = world;
    await page.visit(`/sandboxes/${failing}`);
    await page.row("ls -l").click();
    await page.button("Fork from this step").click();
    await page.answer("Fork");
    await page.shows(`${failing} after step 2`);
    expect(await (await Sandbox.connect(idIn(page), server.sdk)).files.read("add.sh")).toContain("$1 - $2");

    await page.visit(`/sandboxes/${failing}`);
    await page.button("Pause").click();
    await page.button("Resume").waitFor();
    await page.row("sed -i").click();
    await page.button("Shell here").click();
    await typeInTerminal(page, "bash add.sh 111 7", "777");
    await page.keyboard.type("exit 5\n");
    await page.shows("The shell has ended, with the exit code 5");
    await page.button("Start a shell").click();
    await typeInTerminal(page, "echo $$ > shell; echo $((6 * 7))", "42");
    const forked = await Sandbox.connect(idIn(page), server.sdk);
    await page.reload();
    await eventually(async () => (await run(forked, "kill -0 $(cat shell) 2>/dev/null || echo gone")) === "gone");
    expect([idIn(page) === failing, (await server.api("GET", `/sandboxes/${failing}`)).body.steps]).toEqual([false, 6]);
    await server.deleteSandboxes();
  });
}
