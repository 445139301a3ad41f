import { AenvError } from "../base/errors.ts";
import { checkMountPath, checkUnique } from "../sandbox/mount-paths.ts";
import type { SandboxSettings, VolumeMount } from "../sandbox/record.ts";
import type { Machine } from "../vmm/vmm.ts";
import { volumeIdOf } from "../volume/volumes.ts";
import type { NewSandbox } from "./schemas/sandboxes.ts";
import { refuseFields } from "./unsupported.ts";

const INGRESS_FIELDS: string[] = ["allowPublicTraffic", "maskRequestHost", "httpsPorts", "exposeLocalhostPorts"];

/** Any rule for the network that is not known is refused, since ignoring one would let traffic through. */
export function refuseNetworkRules(network: unknown, known: string[] = []): void {
  const { allow_internet_access: internet, ...rest } = (network ?? {}) as Record<string, unknown>;
  if (internet === false) throw new AenvError("invalid", "aenv does not support allow_internet_access: false");
  refuseFields(
    rest,
    Object.keys(rest).filter((field) => !known.includes(field)),
  );
}

/** For a create's body, before unknown fields are dropped from it. */
export function refuseUnsupported(body: unknown): void {
  const { network, allow_internet_access } = (body ?? {}) as { network?: object; allow_internet_access?: unknown };
  refuseFields(body, ["mcp", "iam", "secrets", "pausedRetentionSeconds"]);
  refuseNetworkRules({ ...network, allow_internet_access }, INGRESS_FIELDS);
}

/** A restored guest has the size that it was captured with. */
export function refuseResize(wanted: Partial<Machine>, actual: () => Machine): void {
  for (const field of ["cpuCount", "memoryMB"] as const) {
    if (wanted[field] === undefined || wanted[field] === actual()[field]) continue;
    const next = "Build a template of the size that you need";
    throw new AenvError("invalid", `aenv does not support changing ${field} from ${actual()[field]}. ${next}`);
  }
}

function volumeMountsOf(wanted: NonNullable<NewSandbox["volumeMounts"]>): VolumeMount[] {
  const mounts = wanted.map(({ name, path }) => ({
    volumeId: volumeIdOf(name),
    name,
    path: checkMountPath("volumeMounts", path),
  }));
  checkUnique(
    "volumeMounts",
    mounts.map(({ path }) => path),
  );
  checkUnique(
    "volumeMounts",
    mounts.map(({ name }) => name.trim().toLowerCase()),
  );
  return mounts;
}

export function settingsOf(body: Omit<NewSandbox, "templateID">, defaultTimeout: number): SandboxSettings {
  for (const [name, value] of Object.entries(body.envVars ?? {})) {
    if (/^$|[=\0]/.test(name) || value.includes("\0")) {
      throw new AenvError("invalid", `envVars: ${JSON.stringify(name.slice(0, 80))} cannot be an environment variable`);
    }
  }
  return {
    metadata: body.metadata ?? {},
    envVars: body.envVars ?? {},
    secure: body.secure ?? true,
    onTimeout: body.autoPause ? "pause" : "kill",
    pauseMemory: body.autoPauseMemory,
    autoResume: body.autoResume?.enabled,
    idleSeconds: body.idleTimeout,
    timeoutSeconds: body.timeout ?? defaultTimeout,
    ingress: body.network,
    volumeMounts: body.volumeMounts && volumeMountsOf(body.volumeMounts),
  };
}
