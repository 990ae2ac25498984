// A slice for a user who cannot mount: a directory of their own, which LD_PRELOAD points into.
import * as fs from "node:fs";
import { messageOf, SliceError, tolerate } from "../base/errors.js";
import { withoutUmask } from "../linux/files.js";
import { allPids, isRunning, type ProcessId, readProcFile } from "../linux/processes.js";
import { createUsageFile } from "../store/usage-file.js";
import { writeLimiter } from "./layout.js";

const NAME = /^gpuslice-run-(\d+)-(\d+)-/;

/** Gives the directory. `census` is the host's, which is used if it exists. */
export function makePrivateSlice(owner: ProcessId, limits: Buffer, census: string): string {
  const { TMPDIR = "", HOME = "" } = process.env;
  const places = [TMPDIR, "/tmp", "/var/tmp", "/dev/shm", HOME];
  let cause: unknown;
  // The loader splits its list at blanks and colons.
  for (const place of places.filter((path) => /^\/[^\s:$]*$/.test(path))) {
    let directory: string | undefined;
    try {
      removeAbandoned(place);
      directory = fs.mkdtempSync(`${place}/gpuslice-run-${owner.pid}-${owner.startTicks}-`);
      fill(directory, limits, census);
      return directory;
    } catch (error) {
      if (directory) fs.rmSync(directory, { recursive: true, force: true });
      cause = error;
    }
  }
  const problem = `found no place for the limiter (${messageOf(cause)})`;
  const remedy = "set TMPDIR to a directory that allows execution, or run this as root";
  throw new SliceError("HOST_FAULT", problem, remedy, { cause });
}

function fill(directory: string, limits: Buffer, census: string): void {
  withoutUmask(() => {
    fs.writeFileSync(`${directory}/limits`, limits, { mode: 0o555 });
    // From a noexec mount the loader would only warn, and run the command unlimited.
    fs.accessSync(`${directory}/limits`, fs.constants.X_OK);
    createUsageFile(`${directory}/usage`, 0o600);
    if (fs.existsSync(census)) fs.symlinkSync(census, `${directory}/census`);
    else fs.writeFileSync(`${directory}/census`, "", { mode: 0o444 });
    writeLimiter(directory);
  });
}

/** The command takes this process's place, so only a later run can tidy up after it. */
function removeAbandoned(place: string): void {
  const ended = (tolerate(["EACCES"], () => fs.readdirSync(place)) ?? []).filter((name) => {
    const [, pid, startTicks] = NAME.exec(name) ?? [];
    if (!pid || isRunning({ pid: Number(pid), startTicks: Number(startTicks) })) return false;
    const stats = fs.lstatSync(`${place}/${name}`, { throwIfNoEntry: false });
    return stats?.isDirectory() && stats.uid === process.geteuid?.();
  });
  if (ended.length === 0) return;
  const environments = allPids().map((pid) => readProcFile(pid, "environ") ?? "");
  for (const name of ended.filter((each) => !environments.some((text) => text.includes(each)))) {
    fs.rmSync(`${place}/${name}`, { recursive: true, force: true });
  }
}
