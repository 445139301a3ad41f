/** Projects, keys, signing in, and a server that goes away. */
import { expect, test } from "bun:test";
import { Sandbox } from "e2b";
import { expectAccessible, linkTo, openPage } from "./browser.ts";

export function accessTests(world) {
  test("the operator makes a project and its key, which sees only that project, until it is revoked", async () => {
    const { page, server, browser } = world;
    await page.visit("/projects");
    await page.button("Create a project").click();
    await page.answer("Create", { Name: "vision", Sandboxes: 2, "Memory, GiB": 1.5 });
    await page.button("Change vision").click();
    await page.answer("Save", { Sandboxes: 3 });
    expect((await server.api("GET", "/projects/vision")).body).toMatchObject({ maxSandboxes: 3, maxMemoryMB: 1536 });
    await page.button("Create a key").click();
    await page.answer("Create", { Name: "trainer" });
    const key = await page.dialog.getByLabel("Key", { exact: true }).inputValue();
    await page.answer("Close");
    const [own, foreign] = await Promise.all([
      Sandbox.create({ ...server.sdk, apiKey: key }),
      Sandbox.create(server.sdk),
    ]);
    await page.row("vision").getByText("1 of 3").waitFor();
    await page.getByLabel("Project", { exact: true }).selectOption("vision");
    await page.getByRole("figure").first().getByText("quota 3").waitFor();
    const hours = (await server.api("GET", "/usage?by=hour&project=vision")).body;
    expect(hours.at(-1)).toMatchObject({ group: expect.stringMatching(/T\d\d:00:00/), sandboxes: 1 });
    await expectAccessible(page);

    await using member = await openPage(browser, `${server.url}/console/sandboxes?state=live`);
    const signIn = (typed) =>
      member
        .getByLabel("API key")
        .fill(typed)
        .then(() => member.button("Sign in").click());
    await signIn("e2b_wrong");
    await member.shows("The API key is wrong");
    await expectAccessible(member);
    await signIn(` ${key} `);
    await member.link(own.sandboxId).waitFor();
    expect(await member.evaluate(() => JSON.stringify([localStorage, sessionStorage, document.cookie]))).not.toContain(
      key,
    );
    for (const [screen, sign] of [
      ["Sandboxes", /^1 sandbox$/],
      ["Overview", "Quotas"],
      ["Templates", "1 in all"],
      ["Projects", "Usage by the hour"],
    ]) {
      await member.link(screen).first().click();
      await member.shows(sign);
      await member.locator(".loading").first().waitFor({ state: "detached" });
      expect(await member.textContent("main")).not.toMatch(
        new RegExp(`${foreign.sandboxId}|Drain|Revoke|Create a project`),
      );
      expect(await member.getByRole("alert").count()).toBe(0);
    }
    await member.visit(`/sandboxes/${foreign.sandboxId}`);
    await member.shows("There is no such sandbox");

    await page.button("Revoke trainer").click();
    await page.answer("Revoke");
    // Its stream of events ends at the next event, at the latest.
    await server.api("DELETE", `/sandboxes/${own.sandboxId}`);
    await member.shows("Your sign-in has expired, or its key was revoked");
    await signIn(server.apiKey);
    await member.button("Snapshot").waitFor();
    expect(member.faults).toEqual([]);
    await page.button("Delete vision").click();
    await page.answer("Delete");
    await page.shows("There are no projects");
    world.survivor = foreign;
  });

  test("a link signs in once, and leaves no secret in the address", async () => {
    const { server, browser } = world;
    const link = await linkTo(server);
    await using first = await openPage(browser, link);
    await first.button("Dark theme").click();
    await first.reload();
    await first.button("Light theme").waitFor();
    expect(first.url()).toBe(`${server.url}/console`);
    await using second = await openPage(browser, link);
    await second.shows("The link has been used, or has expired");
    await first.button("Sign out").click();
    await first.reload();
    await first.button("Sign in").waitFor();
  });

  test("it says that the server is away, and recovers with what it missed", async () => {
    const { page, server, survivor } = world;
    await page.visit("/sandboxes?state=live");
    await page.link(survivor.sandboxId).waitFor();
    await server.stop();
    await page.shows("may be restarting");
    await page.link("Templates").click();
    await page.button("Try again").waitFor();
    await server.start();
    await survivor.pause();
    await page.link("base").waitFor();
    expect(await page.getByRole("alert").count()).toBe(0);
    await page.goBack();
    await page.row(survivor.sandboxId).getByText("paused").waitFor();
    await server.deleteSandboxes();
  });
}
