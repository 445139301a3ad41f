import { AenvError } from "../../../base/errors.ts";
import { proxyOptions } from "../../../base/loopback.ts";
import { answerChallenge } from "./auth.ts";
import { storedCredentials } from "./credentials.ts";
import { DEFAULT_RETRY_POLICY, nextHop, type Reply, refusal, repositoryUrl } from "./http.ts";

interface Upload {
  type: string;
  content: Blob;
}

/** Writes to one repository, with the login that `docker login` has stored. */
export class Destination {
  private readonly base: URL;
  private authorization?: string;

  /** It may take blobs from the repository `donor` of the same registry, without a copy. */
  constructor(
    private readonly registry: string,
    private readonly name: string,
    private readonly donor?: string,
  ) {
    this.base = repositoryUrl(registry, name);
  }

  /** `load` is called only if the registry does not have the blob. */
  async putBlob(digest: string, load: () => Promise<Blob>): Promise<void> {
    if ((await this.ask("HEAD", new URL(`blobs/${digest}`, this.base), [200, 307, 404])).status !== 404) return;
    const { status, url, headers } = await this.beginUpload(digest);
    if (status === 201) return;
    const location = nextHop(url, headers.get("location") ?? "");
    location.searchParams.set("digest", digest);
    await this.ask("PUT", location, [201], { type: "application/octet-stream", content: await load() });
  }

  async putManifest(tag: string, upload: Upload): Promise<void> {
    await this.ask("PUT", new URL(`manifests/${tag}`, this.base), [201], upload);
  }

  /** The server has read the base with its own login, so the user's may be refused the donor. */
  private async beginUpload(digest: string): Promise<Reply> {
    const url = new URL("blobs/uploads/", this.base);
    if (this.donor) {
      const mount = new URL(`?${new URLSearchParams({ mount: digest, from: this.donor })}`, url);
      const reply = await this.ask("POST", mount, [201, 202, 401, 403]);
      if (reply.status < 400) return reply;
    }
    return this.ask("POST", url, [202]);
  }

  private async ask(method: string, url: URL, expected: number[], upload?: Upload): Promise<Reply> {
    const own = url.origin === this.base.origin;
    const send = async (): Promise<Reply> => {
      const { authorization } = this;
      const headers = {
        ...(own && authorization && { authorization }),
        ...(upload && { "content-type": upload.type }),
      };
      const init = {
        method,
        headers,
        body: upload?.content,
        redirect: "manual",
        timeout: false,
        ...proxyOptions(url),
      } as const;
      const response = await fetch(url, init).catch((error: unknown) => {
        throw new AenvError("unreachable", `cannot reach ${url.host}; check the address`, { cause: error });
      });
      const body = new Blob([await response.arrayBuffer()]).stream();
      return { url, status: response.status, headers: response.headers, body, discard(): void {} };
    };
    let reply = await send();
    const credentials = reply.status === 401 && own ? await storedCredentials(this.registry) : undefined;
    if (reply.status === 401 && own) {
      const scopes = [`${this.name}:pull,push`, ...(this.donor ? [`${this.donor}:pull`] : [])];
      this.authorization = await answerChallenge(reply, scopes, credentials, DEFAULT_RETRY_POLICY);
      reply = await send();
    }
    if (expected.includes(reply.status)) return reply;
    const { kind, message } = await refusal(reply, credentials !== undefined);
    throw new AenvError(kind, message.replace(", on the server's host", ""));
  }
}
