// Runs the manual's fenced blocks, page by page, against a real server. not-run.ts lists the exceptions.
import { afterAll, afterEach, beforeAll, describe, expect, test } from "bun:test";
import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { localHost, THOROUGH } from "../support/host.ts";
import { CLIENTS } from "../support/prepare-clients.ts";
import { TestServer } from "../support/test-server.ts";
import { blocksOf, PAGES } from "./markdown.ts";
import { NOT_RUN } from "./not-run.ts";
import { Reader } from "./reader.ts";
import { savedImage, startMirror } from "./stand-ins.ts";

/** For a page that has to set the SDK up itself. */
const UNSET = { E2B_API_URL: "http://127.0.0.1:1", E2B_SANDBOX_URL: "http://127.0.0.1:1", E2B_API_KEY: "e2b_00" };
const NEWEST = `$(aenv list | grep -om1 '"sandboxID": *"[^"]*' | cut -d'"' -f4)`;

/**
 * The pages whose blocks are run, as root on this machine. `files` are what the page takes its reader to have, `after` is
 * a last shell command, `prints` matches all the output, and `sandboxes` counts those that are left. A `slow` page
 * waits for a thorough run.
 */
const RUN = {
  "README.md": { env: UNSET, prints: /(hello from \w+\n){4}$/, sandboxes: 5 },
  "docs/operation/access.md": { prints: /^e2b_[0-9a-f]{64}\n/ },
  "docs/operation/backup.md": { after: "test -s aenv.backup" },
  "docs/reference/cli.md": { files: { "app.py": "print(6 * 7)" }, prints: /^42$/m, sandboxes: 5 },
  "docs/guides/code-interpreter.md": { slow: true, prints: /^42\nbar$/m, sandboxes: 1 },
  "docs/guides/commands.md": { prints: /^12 passed .*0/, sandboxes: 1 },
  "docs/reference/configuration.md": {},
  "docs/guides/console.md": { prints: /^http:\S+\/console#node=\S+&code=\S+$/m },
  "docs/guides/dockerfile.md": {
    files: { "site/index.html": "the site" },
    after: `aenv exec ${NEWEST} busybox wget -qO- 127.0.0.1:8080`,
    prints: /the site$/,
    sandboxes: 1,
  },
  "docs/guides/e2b.md": { env: UNSET, prints: /^Linux / },
  "docs/guides/events.md": { prints: /created\n.* killed +request\n$/ },
  "docs/guides/history.md": { prints: /^ +2 .*echo two.*^added +\/home\/user\/second /ms, sandboxes: 2 },
  "docs/guides/projects.md": { prints: /^7 +1 /m, sandboxes: 1 },
  "docs/guides/images.md": {
    slow: true,
    files: { "saved-image": savedImage() },
    after: "aenv template list",
    prints: /^(?=.*"tool")(?=.*"app")(?=.*"image-node-)(?=.*"image-ubuntu-)/s,
    sandboxes: 2,
  },
  "docs/operation/monitoring.md": { prints: /"topic"/ },
  "docs/guides/network.md": { sandboxes: 2 },
  "docs/guides/templates.md": {
    slow: true,
    files: { "requirements.txt": "", "src/app.py": "the source" },
    after: `aenv exec ${NEWEST} curl -s 127.0.0.1:8000/src/app.py`,
    prints: /the source$/,
    sandboxes: 1,
  },
  "docs/guides/toolkits.md": { prints: /^busybox$.*^a sample$/ms, sandboxes: 2 },
  "docs/guides/volumes.md": { prints: /0 +1 +5 \/data\/input.txt/ },
  "docs/concepts.md": { prints: /^hello$/m, sandboxes: 2 },
};

/** A Mermaid block is a diagram, not an example. */
const toRun = (page) => blocksOf(page).filter(({ language, name }) => language !== "mermaid" && !NOT_RUN[page]?.[name]);

test("every block is run, or is listed in not-run.ts", () => {
  const unlisted = PAGES.flatMap((page) =>
    toRun(page)
      .filter(({ title }) => title || !RUN[page])
      .map(({ name }) => `${page}: ${name}`),
  );
  expect(unlisted).toEqual([]);
});

test("not-run.ts lists only blocks that exist", () => {
  for (const [page, listed] of Object.entries(NOT_RUN)) {
    expect(blocksOf(page).map(({ name }) => name)).toEqual(expect.arrayContaining(Object.keys(listed)));
  }
});

describe("the examples of", () => {
  const server = new TestServer();
  let mirror;

  beforeAll(async () => {
    mirror = await startMirror();
    server.env = {
      AENV_API_KEY: "",
      AENV_SEARCH_REGISTRIES: "docker.io",
      AENV_REGISTRY_MIRRORS: mirror.setting,
      AENV_EGRESS_ALLOW: "127.0.0.1:9000",
      AENV_SPARE_VMS: "0",
    };
    // As in the default home's path, there is no space to quote.
    await server.start(await localHost({ home: mkdtempSync(join(tmpdir(), "home-")) }));
    server.apiKey = (await Bun.file(join(server.home, "secrets/api-key")).text()).trim();
  }, 900_000);

  afterEach(() => server.deleteSandboxes(), 300_000);

  afterAll(async () => {
    await server.close();
    await mirror?.stop();
  }, 300_000);

  for (const [page, { env, files = {}, after, prints = /^/, sandboxes = 0, slow }] of Object.entries(RUN)) {
    const blocks = toRun(page).filter(({ title }) => !title);
    const noPython = blocks.some(({ language }) => language === "python") && CLIENTS.python.unusable;
    const skipped = slow && !THOROUGH ? "needs AENV_TEST_THOROUGH=1" : noPython;
    test.skipIf(Boolean(skipped))(skipped ? `${page} (${skipped})` : page, async () => {
      expect(blocks).not.toBeEmpty();
      const reader = new Reader(server, env);
      for (const [name, content] of Object.entries(files)) await reader.save(name, content);
      for (const block of blocks) await reader.follow(block);
      if (after) await reader.shell(after);
      expect(reader.output).toMatch(prints);
      expect((await server.api("GET", "/v2/sandboxes")).body).toHaveLength(sandboxes);
    });
  }
});
