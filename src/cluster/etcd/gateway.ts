/** Calls to etcd's JSON gateway, which every etcd from 3.4 on serves beside gRPC. */

import { EventEmitter } from "node:events";
import { SingleFlight } from "../../base/async.ts";
import { AenvError, messageOf } from "../../base/errors.ts";
import { linesOf } from "../../base/lines.ts";
import { Connections, type EtcdTls } from "./connections.ts";

export interface EtcdSettings {
  endpoints: string[];
  tls?: EtcdTls;
  login?: { name: string; password: string };
  /** For each endpoint in turn. */
  patienceMs: number;
}

/** gRPC's status codes. */
const Code = { unknown: 2, invalid: 3, denied: 7, unauthenticated: 16 } as const;

class Refusal extends Error {
  constructor(
    readonly code: number,
    message: string,
  ) {
    super(message);
  }

  /** A token ends with time, with its member's restart, and with any change to users or roles. */
  get needsLogin(): boolean {
    return this.code === Code.unauthenticated || /auth (token|store)|user name is empty/.test(this.message);
  }
}

/** It emits `moved` when it has left a member for another. */
export class EtcdGateway extends EventEmitter<{ moved: [] }> {
  private preferred = 0;
  private token: string | undefined;
  private readonly connections: Connections;
  private readonly logins = new SingleFlight<void>();

  constructor(private readonly settings: EtcdSettings) {
    super();
    this.connections = new Connections(settings.tls);
  }

  /** It may have taken effect even if it throws, and more than once: every write must bear repeating. */
  call<Reply>(path: string, body: object): Promise<Reply> {
    return this.anywhere(async (endpoint) => {
      const response = await this.post(endpoint, path, body, AbortSignal.timeout(this.settings.patienceMs));
      return checked<Reply>(await response.json());
    });
  }

  /** The messages of a streaming call, until it breaks or `signal` aborts. */
  async *stream<Message>(path: string, body: object, signal: AbortSignal): AsyncGenerator<Message> {
    const response = await this.anywhere(async (endpoint) => {
      const slow = new AbortController();
      const timer = setTimeout(() => slow.abort(new Error("it does not answer")), this.settings.patienceMs);
      return this.post(endpoint, path, body, AbortSignal.any([signal, slow.signal])).finally(() => clearTimeout(timer));
    });
    for await (const line of linesOf(response)) yield checked<Message>(JSON.parse(line));
  }

  private async anywhere<T>(attempt: (endpoint: string) => Promise<T>): Promise<T> {
    const { endpoints } = this.settings;
    const failures: string[] = [];
    for (const index of endpoints.map((_, step) => (this.preferred + step) % endpoints.length)) {
      const endpoint = endpoints[index] as string;
      const { token } = this;
      try {
        const result = await attempt(endpoint).catch(async (error: unknown) => {
          // With --client-cert-auth, a call without a token is its gateway's, which has no rights.
          if (!(error instanceof Refusal && (error.needsLogin || (!token && error.code === Code.denied)))) throw error;
          // etcd takes a tenth of a second to check a password, so the calls that one token fails share one login.
          if (!this.token || this.token === token) await this.logins.run(endpoint, () => this.logIn(endpoint));
          return attempt(endpoint);
        });
        if (failures.length > 0 && this.preferred !== index) {
          this.preferred = index;
          this.emit("moved");
        }
        return result;
      } catch (error) {
        if (error instanceof Refusal && [Code.invalid, Code.denied].some((code) => code === error.code))
          throw new AenvError("internal", `etcd at ${endpoint} refuses: ${error.message}`);
        failures.push(`${endpoint}: ${messageOf(error)}`);
      }
    }
    throw new AenvError("unavailable", `etcd cannot be reached (${failures.join("; ")})`);
  }

  private async logIn(endpoint: string): Promise<void> {
    const { login, patienceMs } = this.settings;
    if (!login) throw new Refusal(Code.denied, "it wants a user. Set AENV_ETCD_USER and AENV_ETCD_PASSWORD");
    this.token = undefined;
    const response = await this.post(endpoint, "auth/authenticate", login, AbortSignal.timeout(patienceMs));
    this.token = checked<{ token: string }>(await response.json()).token;
  }

  private async post(endpoint: string, path: string, body: object, signal: AbortSignal): Promise<Response> {
    // A member that is cut off from the others then fails at once, and ends its streams.
    const headers = { "grpc-metadata-hasleader": "true", ...(this.token && { authorization: this.token }) };
    const content = Buffer.from(JSON.stringify(body));
    const response = await this.connections.post(`${endpoint}/v3/${path}`, headers, content, signal);
    if (response.ok) return response;
    const text = await response.text();
    if (text.includes("CommonName"))
      throw new Refusal(Code.denied, "with logins on, its gateway takes no AENV_ETCD_CERT that has a common name (CN)");
    if (response.status === 404 && !text.startsWith("{"))
      throw new Error("it has no JSON gateway. Set enable-grpc-gateway: true in its configuration file");
    if (text.startsWith("{")) checked(JSON.parse(text));
    throw new Error(`${response.status} ${text.trim().slice(0, 200)}`);
  }
}

interface Failure {
  code?: number;
  grpc_code?: number;
  message?: string;
}

/** A streaming call wraps each message, and its failure, in one more object. */
function checked<Reply>(reply: unknown): Reply {
  const { result, error, ...plain } = reply as Failure & { result?: Reply; error?: string | Failure };
  const failure: Failure = typeof error === "object" ? error : plain;
  if (failure.message) throw new Refusal(failure.grpc_code ?? failure.code ?? Code.unknown, failure.message);
  return result ?? (reply as Reply);
}
