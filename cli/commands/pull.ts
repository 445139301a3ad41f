import { defineCommand } from "citty";
import { parseReference } from "../../src/image/reference.ts";
import { Api } from "../client/api.ts";
import { buildFlags, buildTemplate } from "../client/build-template.ts";

export default defineCommand({
  meta: { name: "pull", description: "Make a template from an OCI or Docker image" },
  args: {
    image: { type: "positional", required: true, description: "Such as ubuntu:24.04 or ghcr.io/owner/name:tag" },
    name: { type: "string", description: "The template to make or replace (default: the image's name)" },
    ...buildFlags,
  },
  async run({ args }): Promise<void> {
    const { repository } = parseReference(args.image);
    const name = args.name ?? repository.replace(/^.*\//, "").replace(/[^a-z0-9_-]/g, "-");
    await buildTemplate(new Api(), { name, request: { fromImage: args.image, dialect: "docker" } }, args);
  },
});
