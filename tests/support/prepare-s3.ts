// A real S3 server for the tests. Debian packages none.
import { condaProgram, installFromConda } from "./conda.ts";

export function findS3Server() {
  return condaProgram("weed", "seaweedfs") ?? Bun.which("minio");
}

export function prepare() {
  if (!findS3Server()) installFromConda("weed", "seaweedfs");
}
