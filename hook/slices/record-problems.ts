// Explains the slices that a listing could not account for, for refusals, `ps` and the doctor.
import { quote } from "../base/text.js";
import { namesOf } from "../linux/processes.js";
import type { SliceListing, UnrecordedSlice } from "../store/listing.js";
import { slicePaths } from "../store/paths.js";
import { RECORD_VERSION, type Slice } from "../store/records.js";

const LISTED_SLICES = 10;

export type RecordProblem = Readonly<{ problem: string; remedy: string }>;

const RECORD_IS = {
  missing: "missing",
  damaged: "damaged",
  "later-version": "from a later version of gpuslice",
} as const;

/** One line for each problem of the listing. */
export function describeRecordProblems(stateDir: string, listing: SliceListing): string[] {
  const { unrecorded, unproven } = listing;
  return [
    ...(unrecorded.length > 0 ? [explainUnrecorded(stateDir, unrecorded)] : []),
    ...unproven.slice(0, LISTED_SLICES).map((slice) => explainUnproven(stateDir, slice)),
  ].map(({ problem, remedy }) => `${problem}; ${remedy}`);
}

export function explainUnrecorded(
  stateDir: string,
  slices: readonly UnrecordedSlice[],
): RecordProblem {
  const listed = slices.slice(0, LISTED_SLICES);
  const problems = listed.map(({ key, record, pid }) => {
    const user =
      pid === undefined
        ? "it may still be running"
        : `process ${pid} ${quote(namesOf(pid)?.name ?? "")} still runs in it`;
    return `the record of slice ${key} in ${stateDir} is ${RECORD_IS[record]}, and ${user}`;
  });
  if (slices.length > listed.length) problems.push(`${slices.length - listed.length} more like it`);
  const remedies = new Set(listed.map((slice) => remedyFor(stateDir, slice)));
  return { problem: problems.join("; "), remedy: [...remedies].join("; ") };
}

function remedyFor(stateDir: string, { key, record, pid }: UnrecordedSlice): string {
  if (record === "later-version") return `use that version, or ${removal(stateDir, key)}`;
  return pid === undefined
    ? "start or stop any slice as root in the host's PID namespace, from where all processes are visible"
    : "stop or restart the container or job of each such process, which keeps its limits until then";
}

export function explainUnproven(stateDir: string, { key, name, version }: Slice): RecordProblem {
  const reason =
    version > RECORD_VERSION
      ? "a later version of gpuslice made it"
      : "its processes cannot be identified from here (another PID or time namespace, or hidepid)";
  return {
    problem: `${quote(name)} may have ended, and stays reserved because ${reason}`,
    remedy: `check as root on the host, and ${removal(stateDir, key)}`,
  };
}

/** This is safe: a slice with no record is released only once no process has its files mounted. */
function removal(stateDir: string, key: string): string {
  return `if it has ended, remove ${slicePaths(stateDir, key).record}`;
}
