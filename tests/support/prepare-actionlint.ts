// The checker of GitHub Actions workflows. Debian packages none.
import { condaProgram, installFromConda } from "./conda.ts";

export function findActionlint() {
  return condaProgram("actionlint", "actionlint");
}

export function prepare() {
  installFromConda("actionlint", "actionlint");
}
