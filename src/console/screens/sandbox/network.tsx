import { useQuery } from "@tanstack/react-query";
import { ExternalLink, Pencil } from "lucide-react";
import type { ReactNode } from "react";
import { ENVD_PORT } from "../../../http/api/constants.ts";
import { LINK } from "../../../vm/guest/link.ts";
import { api } from "../../data/api.ts";
import { Guest } from "../../data/guest.ts";
import { reload } from "../../data/queries.ts";
import type { Detail } from "../../data/sandbox.ts";
import { ask, Choice, Field } from "../../ui/dialog.tsx";
import { Button, Empty, Facts, Loaded, Section } from "../../ui/layout.tsx";
import { type Column, Table } from "../../ui/table.tsx";

const TABLE_BYTES: number = 1 << 20;
/** A socket in the state LISTEN, in the kernel's table. */
const LISTENING = /^ *\d+: [0-9A-F]+:([0-9A-F]{4}) \S+ 0A /gm;

/** It reads files, since a command would become a step. */
async function listeningPorts(detail: Detail): Promise<number[]> {
  const guest = new Guest(detail);
  const [four, six] = await Promise.all([
    guest.head("/proc/net/tcp", TABLE_BYTES),
    guest.head("/proc/net/tcp6", TABLE_BYTES).catch(() => undefined),
  ]);
  const ports = `${four.text}\n${six?.text}`.matchAll(LISTENING).map(([, hex = ""]) => Number.parseInt(hex, 16));
  return [...new Set(ports)].filter((port) => port !== ENVD_PORT && port !== LINK.agentPort).sort((a, b) => a - b);
}

function Ports({ detail }: { detail: Detail }): ReactNode {
  const { sandboxID, domain, network } = detail;
  const query = useQuery({
    queryKey: ["ports", sandboxID],
    queryFn: () => listeningPorts(detail),
    refetchInterval: 10_000,
  });
  // Each port is an origin of its own, so its pages can reach nothing of the console's.
  const address = (port: number): ReactNode => {
    const url = `${location.protocol}//${port}-${sandboxID}.${domain}/`;
    if (network?.allowPublicTraffic === false)
      return (
        <>
          <span className="mono">{url}</span> <span className="muted">needs the traffic token</span>
        </>
      );
    return (
      <a className="mono" href={url} target="_blank" rel="noopener noreferrer">
        {url} <ExternalLink size={12} aria-hidden />
      </a>
    );
  };
  const columns: Column<number>[] = [
    { title: "Port", width: 80, cell: (port) => port },
    { title: "Address", width: "1fr", cell: address },
  ];
  return (
    <Loaded query={query} what="Looking for open ports">
      {(ports) =>
        ports.length > 0 ? (
          <Table label="Ports" columns={columns} items={ports} keyOf={(port) => port} />
        ) : (
          <Empty title="Nothing listens on a TCP port" />
        )
      }
    </Loaded>
  );
}

function askForRules({ sandboxID: id, network, allowInternetAccess }: Detail): void {
  const listOf = (text: string | undefined): string[] | undefined => text?.split(/[\s,]+/).filter(Boolean);
  ask({
    title: "Change the network rules",
    body: (
      <>
        <Choice
          label="Internet"
          name="internet"
          value={allowInternetAccess ? "open" : "closed"}
          options={[
            ["open", "Open"],
            ["closed", "Closed"],
          ]}
        />
        <Field
          label="Denied"
          name="deny"
          defaultValue={network?.denyOut?.join(", ")}
          hint="Addresses, ranges and domains, with commas between them"
        />
        <Field
          label="Allowed"
          name="allow"
          defaultValue={network?.allowOut?.join(", ")}
          hint="Exceptions to what is closed or denied"
        />
      </>
    ),
    verb: "Save",
    async run({ internet, deny, allow }): Promise<void> {
      const body = { allow_internet_access: internet === "open", denyOut: listOf(deny), allowOut: listOf(allow) };
      await api.replace("/sandboxes/:id/network", { params: { id }, body });
      await reload("sandbox");
    },
  });
}

export function Network({ detail }: { detail: Detail }): ReactNode {
  const { network, allowInternetAccess, state } = detail;
  const listed = (entries: string[] = []): ReactNode =>
    entries.length > 0 ? <span className="mono">{entries.join(", ")}</span> : "nothing";
  return (
    <>
      <Section title="Ports">
        {state === "running" ? <Ports detail={detail} /> : <Empty title="A paused sandbox has no open ports" />}
      </Section>
      <Section
        title="Rules"
        actions={
          <Button icon={Pencil} onClick={() => askForRules(detail)}>
            Change
          </Button>
        }
      >
        <div className="card">
          <Facts
            of={[
              ["Internet", allowInternetAccess ? "open" : "closed"],
              ["Denied", listed(network?.denyOut)],
              ["Allowed", listed(network?.allowOut)],
              [
                "Its ports",
                network?.allowPublicTraffic === false ? "need the traffic token" : "are open to whoever has its ID",
              ],
            ]}
          />
        </div>
      </Section>
    </>
  );
}
