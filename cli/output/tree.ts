export interface Branch {
  id: string;
  parentId?: string;
  label: string;
  children: Branch[];
}

/** Links items, oldest first, to their parents. A parent that is gone is shown as such, so siblings stay together. */
export function grow(items: Omit<Branch, "children">[]): Branch[] {
  const branches = new Map(items.map((item) => [item.id, { ...item, children: [] as Branch[] }]));
  const roots: Branch[] = [];
  const linked = new Map<Branch, Branch>();
  for (const branch of [...branches.values()]) {
    const { parentId } = branch;
    if (parentId && !branches.has(parentId)) {
      const gone = { id: parentId, label: `${parentId} (gone)`, children: [] };
      branches.set(parentId, gone);
      roots.push(gone);
    }
    const parent = branches.get(parentId ?? "");
    let ancestor = parent;
    while (ancestor && ancestor !== branch) ancestor = linked.get(ancestor);
    // A name that is used again can make a snapshot descend from its own descendant.
    const isRoot = !parent || ancestor === branch;
    (isRoot ? roots : parent.children).push(branch);
    if (!isRoot) linked.set(branch, parent);
  }
  return roots;
}

export function draw(roots: Branch[]): string[] {
  const lines: string[] = [];
  const pending = roots.map((branch) => ({ branch, own: "", below: "" })).reverse();
  for (let next = pending.pop(); next; next = pending.pop()) {
    const { branch, own, below } = next;
    lines.push(own + branch.label);
    for (const [index, child] of branch.children.toReversed().entries()) {
      pending.push({ branch: child, own: below + (index ? "├─ " : "└─ "), below: below + (index ? "│  " : "   ") });
    }
  }
  return lines;
}
