// Reads /proc/PID/mountinfo, for one process or for all.
import { readSync } from "node:fs";
import { tolerate } from "../base/errors.js";
import { withFile } from "./files.js";
import { allPids, GONE_OR_HIDDEN, readProcFile } from "./processes.js";

const MAX_ROUNDS = 20;
const MOUNT_ID_BYTES = 16;

export type Mount = Readonly<{
  id: string;
  parentId: string;
  /** MAJOR:MINOR of the file system. */
  device: string;
  /** The path of what is mounted, within its file system. It ends in "//deleted" once unlinked. */
  root: string;
  mountPoint: string;
  source: string;
  superOptions: string;
}>;

/** The kernel writes a blank or a backslash in a field as an octal escape. */
export function unescapeOctal(field: string): string {
  return field.replace(/\\([0-7]{3})/g, (_, octal: string) =>
    String.fromCharCode(parseInt(octal, 8)),
  );
}

export function parseMount(line: string): Mount {
  const fields = line.split(" ").map(unescapeOctal);
  const [id = "", parentId = "", device = "", root = "", mountPoint = ""] = fields;
  const [source = "", superOptions = ""] = fields.slice(-2);
  return { id, parentId, device, root, mountPoint, source, superOptions };
}

/**
 * Visits each distinct mount table once, with the first process that has it. Returns false if
 * processes came and went so fast that a table may have been missed.
 *
 * A process that ends during the scan may have left a child that was not in the list of PIDs. So the
 * scan goes on with the PIDs that are new, until a round in which no process was lost.
 */
export function scanMountTables(visit: (pid: number, table: string) => void): boolean {
  const seenPids = new Set<number>();
  const seenTables = new Set<string>();
  const examine = (pid: number): boolean => {
    seenPids.add(pid);
    const id = firstMountId(pid);
    if (id === undefined) return false;
    if (seenTables.has(id)) return true;
    const table = readProcFile(pid, "mountinfo");
    if (table === undefined) return false;
    seenTables.add(id);
    visit(pid, table);
    return true;
  };
  for (let round = 0; round < MAX_ROUNDS; round++) {
    const lost = allPids().filter((pid) => !seenPids.has(pid) && !examine(pid));
    if (lost.length === 0) return true;
  }
  return false;
}

/**
 * A mount belongs to one namespace, so this identifies the table. Unlike /proc/PID/ns/mnt it is open
 * to every user, and the kernel formats only as many lines as are read.
 */
function firstMountId(pid: number): string | undefined {
  const bytes = Buffer.alloc(MOUNT_ID_BYTES);
  return tolerate(GONE_OR_HIDDEN, () =>
    withFile(`/proc/${pid}/mountinfo`, "r", (fd) =>
      bytes.toString("latin1", 0, readSync(fd, bytes)),
    ),
  );
}
