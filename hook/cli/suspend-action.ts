// What `suspend` and `resume` share: they begin the action, and show its progress until it is done.
import { setTimeout as sleep } from "node:timers/promises";
import { escapeControls } from "../base/text.js";
import { formatBytes } from "../base/units.js";
import { findSlice } from "../slices/find.js";
import { type Action, ActionWatcher, beginAction, type Progress } from "../slices/swap/suspend.js";
import { loadConfig } from "../store/config-file.js";
import { listSlices } from "../store/listing.js";

const POLL_MS = 20;
const ERASE_LINE = "\r\x1b[K";

export async function runAction(
  action: Action,
  argv: Readonly<{ config: string | undefined; slice: string }>,
): Promise<void> {
  const config = loadConfig(argv.config);
  const slice = beginAction(config, findSlice(listSlices(config.stateDir), argv.slice), action);
  const name = escapeControls(slice.name);
  const watcher = new ActionWatcher(config.stateDir, slice, action);
  let shown = "";
  const show = (line: string): void => {
    if (!process.stderr.isTTY || line === shown) return;
    process.stderr.write(ERASE_LINE + line.slice(0, (process.stderr.columns || 80) - 1));
    shown = line;
  };

  let progress: Progress;
  try {
    while (!(progress = watcher.poll()).isDone) {
      show(describeProgress(action, progress));
      await sleep(POLL_MS);
    }
  } finally {
    show("");
  }
  const resident = formatBytes(progress.residentBytes);
  console.log(
    action === "suspend"
      ? `${name}: suspended, with ${formatBytes(progress.swappedBytes)} in host RAM and ${resident} left on the GPU`
      : `${name}: resumed, with ${resident} on the GPU`,
  );
}

function describeProgress(action: Action, progress: Progress): string {
  const { residentBytes, unmovableBytes, swappedBytes, reason } = progress;
  const movableBytes = residentBytes - unmovableBytes;
  const moved = formatBytes(action === "suspend" ? swappedBytes : movableBytes);
  const counts = `${moved} of ${formatBytes(movableBytes + swappedBytes)}`;
  return `moving ${action === "suspend" ? "out" : "in"}: ${counts}${reason ? `, ${reason}` : ""}`;
}
