// The entries that are not final yet, as of the last save. They are what a reboot leaves of the
// slices that were running. The file is running-BOOT-STATE.jsonl in the history directory.
import { createHash } from "node:crypto";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { readIfExists, writeDurably } from "../../linux/files.js";
import { bootId } from "../../linux/processes.js";
import { type Entry, isOpen } from "../../policy/history/entry.js";
import { parseLines, type Skipped, toLines } from "./lines.js";
import { namesInHistory } from "./segments.js";

export type Directories = Readonly<{ stateDir: string; historyDir: string }>;

/** A second configuration with a state directory of its own has its own file. */
function ownName(stateDir: string): string {
  const digest = createHash("sha256").update(stateDir).digest("hex").slice(0, 8);
  return `running-${bootId()}-${digest}.jsonl`;
}

function earlierBoots(historyDir: string): string[] {
  const thisBoot = `running-${bootId()}-`;
  return namesInHistory(historyDir).filter(
    (name) => /^running-.*\.jsonl(\.new)?$/.test(name) && !name.startsWith(thisBoot),
  );
}

/** Each entry as it is to be counted if the state directory knows nothing newer of its slice. */
export function readCheckpoints({ stateDir, historyDir }: Directories, skipped?: Skipped): Entry[] {
  const read = (name: string, end: Entry["end"]): Entry[] =>
    parseLines(readIfExists(join(historyDir, name))?.toString() ?? "", skipped).map((entry) =>
      isOpen(entry) ? { ...entry, end } : entry,
    );
  const earlier = earlierBoots(historyDir).filter((name) => name.endsWith(".jsonl"));
  return [
    ...earlier.flatMap((name) => read(name, "reboot")),
    ...read(ownName(stateDir), "unobserved"),
  ];
}

/** It takes the place of all that `readCheckpoints` read. */
export function writeCheckpoint(
  { stateDir, historyDir }: Directories,
  entries: readonly Entry[],
): void {
  const own = join(historyDir, ownName(stateDir));
  if (entries.length > 0) writeDurably(own, toLines(entries));
  else rmSync(own, { force: true });
  for (const name of earlierBoots(historyDir)) rmSync(join(historyDir, name));
}
