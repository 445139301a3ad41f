import { Plus } from "lucide-react";
import type { ReactNode } from "react";
import { Button, Empty, Output } from "../../ui/layout.tsx";
import { askToCreate } from "./actions.tsx";

export function FirstSandbox(): ReactNode {
  const example = [
    `export E2B_API_URL=${location.origin} E2B_SANDBOX_URL=${location.origin}`,
    "export E2B_API_KEY=...",
    `python -c 'from e2b import Sandbox; Sandbox.create(metadata={"job": "7"}).commands.run("uname -a")'`,
  ];
  return (
    <Empty title="There are no sandboxes yet">
      <Button icon={Plus} tone="primary" onClick={() => askToCreate()}>
        Create your first sandbox
      </Button>
      <p>
        Or run <code>aenv start</code>, or point the E2B SDK here:
      </p>
      <Output label="An example" text={example.join("\n")} />
    </Empty>
  );
}
