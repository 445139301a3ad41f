import { expect, test } from "bun:test";
import { pushImage, startRegistry } from "../support/registry.ts";
import { tarOf } from "../support/tar.ts";
import { expectAccessible, idIn } from "./browser.ts";

export function catalogTests(world) {
  const status = async (path) => (await world.server.api("GET", path)).status;

  test("an image is pulled with a live log, and its template is started, untagged and deleted", async () => {
    const { page, server } = world;
    await using registry = await startRegistry();
    const image = await pushImage(registry, "tool", { layers: [tarOf([{ path: "file", content: "x" }])] });
    await page.visit("/templates");
    await page.button("Pull an image").click();
    await page.answer("Pull", { Image: image, vCPUs: 1, "Memory, MiB": 256 });
    await page.getByRole("log").getByText("Booting").waitFor();
    await page.getByRole("main").getByRole("link", { name: "Builds" }).click();
    await page.row("building").getByRole("link", { name: "tool" }).click();
    await page.getByRole("log").getByText("The template is ready").waitFor();
    await expectAccessible(page);

    await server.api("POST", "/templates/tags", { target: "tool", tags: ["v1"] });
    await page.visit("/templates");
    await page
      .row("tool")
      .getByText(/^[\d.]+ MiB$/)
      .first()
      .waitFor();
    await expectAccessible(page);
    await page.button("Start tool").click();
    await page.answer("Create");
    expect((await server.api("GET", `/sandboxes/${idIn(page)}`)).body.alias).toBe("tool");
    await page.visit("/templates/tool");
    await page.button("Delete tool:v1").click();
    await page.answer("Delete");
    expect([await status("/templates/tool:v1"), await status("/templates/tool")]).toEqual([404, 200]);
    await expectAccessible(page);
    await page.button("Delete").click();
    await page.getByRole("dialog", { name: "Delete the template tool?" }).waitFor();
    await page.answer("Delete");
    await page.link("base").waitFor();
    expect(await status("/templates/tool")).toBe(404);

    await page.button("Pull an image").click();
    await page.answer("Pull", { Image: image.replace("tool", "missing") });
    await page.getByRole("alert").getByText("missing").waitFor();
    await server.deleteSandboxes();
  });

  test("snapshots and volumes are listed with their sizes, and deleted", async () => {
    const { page, server } = world;
    const { volumeID } = (await server.api("POST", "/volumes", { name: "data" })).body;
    for (const [kind, name, path] of [
      ["snapshots", "before:default", "/snapshots/before"],
      ["volumes", "data", `/volumes/${volumeID}`],
    ]) {
      await page.visit(`/${kind}`);
      await page
        .row(name)
        .getByText(/^[\d.]+ [KM]iB$/)
        .first()
        .waitFor();
      await expectAccessible(page);
      await page.button(`Delete ${name}`).click();
      await page.answer("Delete");
      expect([await page.row(name).count(), await status(path)]).toEqual([0, 404]);
    }
  });
}
