import { useQuery } from "@tanstack/react-query";
import { Download, File, Folder, RefreshCw, Upload } from "lucide-react";
import { type ReactNode, useRef } from "react";
import { Link } from "wouter";
import { type EntryInfo, FileType } from "../../../http/envd/gen/filesystem_pb.ts";
import { Guest, plainMessage } from "../../data/guest.ts";
import { reload } from "../../data/queries.ts";
import type { Detail } from "../../data/sandbox.ts";
import { Ago } from "../../ui/badges.tsx";
import { ask, Names } from "../../ui/dialog.tsx";
import { formatBytes, oneLine, plural } from "../../ui/format.ts";
import { Button, Empty, Loaded, Output } from "../../ui/layout.tsx";
import { attempt } from "../../ui/notices.tsx";
import { type Column, Table } from "../../ui/table.tsx";
import { useParam, withQuery } from "../../ui/url.ts";

const PREVIEW_BYTES: number = 256 << 10;
const MAX_DATE_SECONDS = 8e12;

type Opened = { path: string } & ({ entries: EntryInfo[] } | { text: string; cut: boolean });

const isFolder = ({ type }: EntryInfo): boolean => type === FileType.DIRECTORY;

async function open(guest: Guest, given: string): Promise<Opened> {
  try {
    const entry = (await guest.filesystem.stat({ path: given })).entry as EntryInfo;
    const { path } = entry;
    if (!isFolder(entry)) return { path, ...(await guest.head(path, PREVIEW_BYTES)) };
    const { entries } = await guest.filesystem.listDir({ path });
    return {
      path,
      entries: entries.sort((a, b) => Number(isFolder(b)) - Number(isFolder(a)) || (a.name < b.name ? -1 : 1)),
    };
  } catch (error) {
    throw new Error(plainMessage(error));
  }
}

function download(guest: Guest, path: string): Promise<void> {
  const name = path.split("/").at(-1) ?? "file";
  return attempt(`Downloading ${oneLine(name)}`, async () => {
    const href = URL.createObjectURL(await guest.read(path));
    Object.assign(document.createElement("a"), { href, download: name }).click();
    URL.revokeObjectURL(href);
    return `Downloaded ${oneLine(name)}`;
  });
}

function upload(guest: Guest, folder: string, present: EntryInfo[], files: globalThis.File[]): void {
  const write = (): Promise<void> =>
    attempt(`Uploading ${plural(files.length, "file")}`, async () => {
      for (const file of files) await guest.write(`${folder}/${file.name}`, file);
      await reload("files");
      return `Uploaded ${plural(files.length, "file")}`;
    });
  const replaced = files.map(({ name }) => name).filter((name) => present.some((entry) => entry.name === name));
  if (replaced.length === 0) void write();
  else
    ask({
      title: `Replace ${plural(replaced.length, "file")}?`,
      body: <Names of={replaced} />,
      verb: "Replace",
      danger: true,
      run: write,
    });
}

export function Files({ detail }: { detail: Detail }): ReactNode {
  const { sandboxID } = detail;
  const [given] = useParam("path", ".");
  const guest = new Guest(detail);
  const query = useQuery({ queryKey: ["files", sandboxID, given], queryFn: () => open(guest, given), gcTime: 0 });
  const picker = useRef<HTMLInputElement>(null);
  const linkTo = (path: string): string => withQuery(`/sandboxes/${sandboxID}/files`, { path });
  const { data } = query;
  const segments = (data?.path ?? given).split("/").filter((name) => name && name !== ".");
  const modified = ({ modifiedTime }: EntryInfo): ReactNode => {
    const seconds = Number(modifiedTime?.seconds ?? 0);
    return Math.abs(seconds) < MAX_DATE_SECONDS && <Ago time={seconds * 1000} />;
  };
  const columns: Column<EntryInfo>[] = [
    {
      title: "Name",
      width: "1fr",
      cell: (entry) => (
        <>
          {isFolder(entry) ? (
            <Folder size={14} className="accent" role="img" aria-label="Folder" />
          ) : (
            <File size={14} className="muted" aria-hidden />
          )}{" "}
          <Link href={linkTo(entry.path)}>{oneLine(entry.name)}</Link>
          {entry.symlinkTarget && <span className="muted"> → {oneLine(entry.symlinkTarget)}</span>}
        </>
      ),
    },
    { title: "Size", width: 90, align: "end", cell: (entry) => !isFolder(entry) && formatBytes(Number(entry.size)) },
    { title: "Owner", width: 100, minor: true, cell: ({ owner }) => oneLine(owner) },
    {
      title: "Mode",
      width: 110,
      minor: true,
      cell: ({ permissions }) => <span className="mono muted">{permissions}</span>,
    },
    { title: "Modified", width: 100, align: "end", cell: modified },
    {
      title: "Actions",
      header: null,
      width: 50,
      align: "end",
      cell: (entry) =>
        !isFolder(entry) && (
          <Button
            icon={Download}
            label={`Download ${oneLine(entry.name)}`}
            onClick={() => download(guest, entry.path)}
          />
        ),
    },
  ];
  return (
    <>
      <div className="toolbar">
        <nav className="path mono" aria-label="Path">
          <Link href={linkTo("/")} aria-label="The root folder">
            /
          </Link>
          {segments.map((name, index) => {
            const path = `/${segments.slice(0, index + 1).join("/")}`;
            return (
              <Link key={path} href={linkTo(path)}>
                {oneLine(name)}
              </Link>
            );
          })}
        </nav>
        <Button icon={RefreshCw} label="Read again" onClick={() => query.refetch()} />
        {data && "text" in data && (
          <Button icon={Download} onClick={() => download(guest, data.path)}>
            Download
          </Button>
        )}
        {data && "entries" in data && (
          <>
            <Button icon={Upload} onClick={() => picker.current?.click()}>
              Upload
            </Button>
            <input
              ref={picker}
              type="file"
              multiple
              hidden
              onChange={({ target }) => {
                upload(guest, data.path, data.entries, [...(target.files ?? [])]);
                target.value = "";
              }}
            />
          </>
        )}
      </div>
      <Loaded query={query} what="Reading">
        {(opened) => {
          if ("entries" in opened)
            return opened.entries.length > 0 ? (
              <Table fill label="Files" columns={columns} items={opened.entries} keyOf={({ path }) => path} />
            ) : (
              <Empty title="This folder is empty" />
            );
          if (opened.text.includes("\0"))
            return <Empty title="This file is not text">Download it to see what it holds.</Empty>;
          return (
            <>
              <Output label="The file" tone="fill" text={opened.text} />
              {opened.cut && <div className="footer">These are its first {formatBytes(PREVIEW_BYTES)}.</div>}
            </>
          );
        }}
      </Loaded>
    </>
  );
}
