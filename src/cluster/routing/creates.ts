/** Chooses the node for a new sandbox. */
import { LRUCache } from "lru-cache";
import { AenvError } from "../../base/errors.ts";
import type { Machine, Manifest, VmmIdentity } from "../../db/manifest.ts";
import { type CreateFields, drivesOf, machineOf, treatmentOf } from "../../http/api/create-options.ts";
import { DRIVE_TAG, type DriveImage, driveIdOf } from "../../storage/catalog/drive-tags.ts";
import { isBuiltIn } from "../../storage/catalog/templates.ts";
import { variantsIdOf, variantTagOf } from "../../storage/catalog/variant-tags.ts";
import { otherSize } from "../../template/variants.ts";
import { MAX_DRIVES, whyIncompatible } from "../../vm/vmm/vmm.ts";
import { volumeIdOf } from "../../volume/volumes.ts";
import { isRecent, needOf } from "../parts.ts";
import { NotDelivered } from "../peers.ts";
import { byAffinity, type Need } from "../placement.ts";
import { type Answer, type Call, type RoutingParts, serveOn } from "./parts.ts";

const REMEMBERED_KEYS = 100_000;

interface Options {
  machine?: Partial<Machine>;
  drives: DriveImage[];
  volumeIds: string[];
  /** Whether a node of an earlier release would ignore any of them. */
  recent: boolean;
}

/** The fields are not validated yet. If they make no sense, the node that gets them says so. */
function optionsOf({ fields, project }: Call): Options {
  try {
    const { metadata, volumeMounts } = fields as CreateFields;
    const [machine, drives] = [machineOf(fields), drivesOf(fields, MAX_DRIVES, project)];
    const inFields = !("image" in fields) && (drives.length > 0 || machine !== undefined);
    const inMetadata = machineOf({ metadata }) !== undefined || drivesOf({ metadata }, MAX_DRIVES).length > 0;
    const treated = isRecent({ project, ...treatmentOf(fields) });
    return {
      machine,
      drives,
      volumeIds: volumeMounts?.map(({ name }) => volumeIdOf(name, project)) ?? [],
      recent: inFields || inMetadata || treated || Boolean(volumeMounts?.some((each) => each.readOnly)),
    };
  } catch {
    return { drives: [], volumeIds: [], recent: true };
  }
}

export class CreateRouter {
  /** Where each Idempotency-Key went. That node remembers the answer. */
  private readonly placed = new LRUCache<string, string>({ maxSize: REMEMBERED_KEYS, sizeCalculation: () => 1 });

  constructor(private readonly parts: RoutingParts) {}

  async create(call: Call): Answer {
    const { membership, self, volumes } = this.parts;
    const key = call.request.headers.get("idempotency-key");
    if (call.hop?.scope === "here" && !membership.draining) return this.serve(self, call);
    const options = optionsOf(call);
    const understands = (id: string): boolean => !options.recent || Boolean(membership.nodes.get(id)?.createOptions);
    const holder = options.volumeIds.length > 0 && (await volumes.role.holder());
    if (holder) {
      if (holder === self || understands(holder)) return this.serve(holder, call);
      throw new AenvError("conflict", `The node ${holder} has the volumes, and is too old for this create. Upgrade it`);
    }
    // So that a repeat finds the first, whichever node it is sent to.
    const placer = key && !call.hop ? byAffinity(membership.ids().filter(understands), key)[0] : undefined;
    if (placer && placer !== self) {
      const answer = await serveOn(this.parts, placer, call, "place").catch(unlessUndelivered);
      if (answer) return answer;
    }
    const avoid = new Set<string>(membership.draining ? [self] : []);
    for (const choose = await this.chooser(call, options); ; ) {
      const earlier = key ? this.placed.get(key) : undefined;
      const target = earlier && membership.nodes.get(earlier) && !avoid.has(earlier) ? earlier : choose(avoid);
      if (!target && avoid.size > 0)
        throw new AenvError("unavailable", "No node that can run this sandbox takes new ones");
      // If none can run it, this one says why.
      if (!target) return this.serve(self, call);
      if (key) this.placed.set(key, target);
      const answer = await this.serve(target, call).catch(unlessUndelivered);
      if (answer) return answer;
      avoid.add(target);
    }
  }

  private async serve(target: string, call: Call): Answer {
    const { self, names, node } = this.parts;
    if (target !== self) return serveOn(this.parts, target, call, "here");
    for (const name of node.onDemand.candidates(call.fields, call.project)) await (await names.lag(name))?.borrow();
    return call.serveHere();
  }

  private async chooser(
    { fields, project }: Call,
    options: Options,
  ): Promise<(avoid: Set<string>) => string | undefined> {
    const { membership, names, node, volumes, sharing } = this.parts;
    const { placement } = membership;
    for (const drive of options.drives.filter((each) => !node.driveImages.has(each)))
      await node.storeSync.lookUps.lookUp(driveIdOf(drive), { trustAbsence: true });
    const lacking = options.drives.find(
      (each) => !node.driveImages.has(each) && !names.hasTag(driveIdOf(each), DRIVE_TAG),
    );
    // A volume's home has its layers, and need not wait for their upload.
    const near = options.volumeIds[0] && (await volumes.locate(options.volumeIds[0]));
    const asked: Need = { near, createOptions: options.recent, unconverted: lacking && driveIdOf(lacking) };
    const candidates = node.onDemand.candidates(fields, project);
    for (const name of candidates) {
      const lag = await names.lag(name);
      const holder = lag?.holder;
      if (holder && !sharing.sharesWith(holder) && placement.hasRoom(holder, asked)) {
        // It need not wait for the upload, which later ones will find done.
        void lag.catchUp().catch(() => undefined);
        return (avoid) => (avoid.has(holder) ? placement.choose({ ...asked, avoid }) : placement.count(holder));
      }
      await lag?.borrow();
      const meant = node.templates.find(name)?.project === project ? name : node.templates.locate(name, project);
      const need = await this.needOf(meant, options.machine);
      const createOptions = need?.createOptions || asked.createOptions;
      if (need) return (avoid) => placement.choose({ ...need, ...asked, near: near ?? holder, createOptions, avoid });
    }
    const missing = candidates.at(-1);
    // An image that has no template yet goes to one node, so that it is converted once.
    return (avoid) => {
      const need = { ...asked, avoid };
      const home = missing && byAffinity(membership.ids(), missing).find((id) => placement.hasRoom(id, need));
      return home ? placement.count(home) : placement.choose(need);
    };
  }

  private async needOf(reference: string, machine: Options["machine"]): Promise<Need | undefined> {
    const { templates, snapshots } = this.parts.node;
    try {
      const { template, tag } = templates.resolve(reference);
      const manifest = snapshots.manifest(tag.snapshotId);
      if (isBuiltIn(template, manifest)) return {};
      const build = template.kind === "template" ? await this.buildOf(tag.snapshotId, manifest, machine) : undefined;
      return { ...needOf(manifest), build };
    } catch {
      return undefined;
    }
  }

  private async buildOf(id: string, manifest: Manifest, machine: Options["machine"]): Promise<Need["build"]> {
    const { node, names, membership } = this.parts;
    const size = otherSize(manifest, machine);
    const misfit = membership.nodes.entries.values().some(({ value }) => whyIncompatible(manifest.vmm, value.vmm));
    if ((size || misfit) && !node.templates.row(variantsIdOf(id, size)))
      await node.storeSync.lookUps.lookUp(variantsIdOf(id, size), { trustAbsence: true });
    const known = node.variants.vmmsOf(id, size);
    const hasVariantFor = (vmm: VmmIdentity): boolean =>
      known.some((origin) => !whyIncompatible(origin, vmm)) ||
      names.hasTag(variantsIdOf(id, size), variantTagOf(vmm, size));
    return { id, resized: size !== undefined, hasVariantFor };
  }
}

function unlessUndelivered(error: unknown): undefined {
  if (!(error instanceof NotDelivered)) throw error;
}
