import { existsSync, mkdtempSync, readFileSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { ROOT } from "../../install/build/tools.ts";
import { loadConfig } from "../../src/server/config.ts";
import { BINARY } from "../support/host.ts";
import { CLIENTS } from "../support/prepare-clients.ts";

/** The tests are root already. `sudo` takes only what cannot change this machine, and `docker` only has an image. */
const SHELL = `set -euo pipefail
sudo() { [[ $1 == cat || ($1 == aenv && $2 != serve) ]] || { echo "Not run here: sudo $*" >&2; return 1; }; "$@"; }
docker() { [[ $1 == save ]] && cat saved-image; }
`;

/** Someone who follows one page from top to bottom, in a folder and a shell of their own. */
export class Reader {
  output = "";
  folder;
  env;

  constructor(
    private server,
    env = {},
  ) {
    this.folder = mkdtempSync(join(server.home, "reader-"));
    for (const name of ["node_modules", "install"]) symlinkSync(join(ROOT, name), join(this.folder, name));
    this.env = {
      PATH: `${dirname(BINARY)}:${process.env.PATH}`,
      HOME: this.folder,
      AENV_HOME_PATH: server.home,
      API_ADDR: server.host.address,
      E2B_VOLUME_API_URL: server.url,
      ...server.sdkEnv,
      ...env,
    };
  }

  async save(name, content) {
    await Bun.write(join(this.folder, name), content);
    return join(this.folder, name);
  }

  /** Runs a block as written, but for the default address and home, which become the test server's. */
  async follow({ language, code: written }) {
    const code = written
      .replaceAll("127.0.0.1:8000", this.server.host.address)
      .replaceAll("/var/lib/aenv", this.server.home);
    switch (language) {
      case "sh":
        return this.shell(code);
      case "ts":
        return this.run(process.execPath, await this.save("example.ts", code));
      case "python":
        return this.run(...CLIENTS.python.command, await this.save("example.py", code));
      case "toml":
        return loadConfig({ config: await this.save("config.toml", code) }, {});
      case "json":
        return JSON.parse(code);
      case "dockerfile":
        // The page's own `aenv build` follows.
        return this.save("Dockerfile", code);
      default:
        throw new Error(`Cannot run a block of "${language}". Give it a title, and list it in not-run.ts`);
    }
  }

  /** What a block exports holds for the later ones. */
  async shell(code) {
    const dump = join(this.folder, "environment");
    await this.run("bash", "-c", `${SHELL}${code}\nenv -0 > "$0"`, dump);
    if (!existsSync(dump)) return;
    const pairs = readFileSync(dump, "utf8").split("\0").filter(Boolean);
    this.env = Object.fromEntries(pairs.map((pair) => pair.split(/=(.*)/s, 2)));
  }

  async run(...command) {
    const child = Bun.spawn(command, { cwd: this.folder, env: this.env, stdin: "ignore", stderr: "pipe" });
    const [stdout, stderr, code] = await Promise.all([child.stdout.text(), child.stderr.text(), child.exited]);
    if (code !== 0) throw new Error(`${command.join(" ")} exited with ${code}:\n${stdout}${stderr}`);
    this.output += stdout;
  }
}
