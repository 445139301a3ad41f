import { PAGE } from "../../vm/vmm/ram-regions.ts";

/** Some arm64 kernels have pages of 16 or 64 KiB. A guest's memory is tracked, stored and mapped in pages of 4 KiB. */
export function pageSizeProblem(bytes: number): { text: string; fix: string } | undefined {
  if (bytes === PAGE) return undefined;
  return {
    text: `This kernel has pages of ${bytes / 1024} KiB, and snapshots need pages of ${PAGE / 1024} KiB`,
    fix: "boot a kernel that was built with CONFIG_ARM64_4K_PAGES",
  };
}
