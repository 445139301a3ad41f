import { expect, test } from "bun:test";
import { OnDemand } from "../../../src/template/on-demand.ts";

test("a create may mean a template, the template of an image, or either", () => {
  const onDemand = new OnDemand({ imageMetadataKey: "aenv.image" });
  const [given, derived] = onDemand.candidates({ templateID: "python:3.12" });
  expect([given, derived]).toEqual(["python:3.12", expect.stringMatching(/^image-python-[\da-f]{16}$/)]);
  expect(onDemand.candidates({ templateID: "base", metadata: { "aenv.image": " python:3.12 " } })).toEqual([derived]);
  expect(onDemand.candidates({ templateID: "python" })).toEqual(["python"]);
  expect(onDemand.candidates({ templateID: 7, metadata: "text" })).toEqual([]);
});
