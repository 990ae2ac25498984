// Decides whether a slice's owner still runs. One LivenessCheck serves one listing, and keeps what it
// has read from /proc for the other slices.
import { processView } from "../linux/process-view.js";
import { bootId, namespaceOf } from "../linux/processes.js";
import { type Holder, HolderFinder, type Liveness } from "./holders.js";
import { findMountedSlices, type MountedSlices } from "./mounted-slices.js";
import { RECORD_VERSION, type Slice } from "./records.js";

export class LivenessCheck extends HolderFinder {
  readonly bootId = bootId();
  readonly #mountNamespace = namespaceOf(process.pid, "mnt");
  #mounted: MountedSlices | undefined;

  get mounted(): MountedSlices {
    return (this.#mounted ??= findMountedSlices());
  }

  byHolders(slice: Slice): Liveness {
    const assumed = this.#assumedNamespace(slice);
    const each = slice.holders.map((holder) => this.livenessOf(holder, assumed));
    return each.includes("running") ? "running" : each.includes("unknown") ? "unknown" : "ended";
  }

  /** Those that are not proved to have ended. */
  remainingHolders(slice: Slice): Holder[] {
    const assumed = this.#assumedNamespace(slice);
    return slice.holders.filter((holder) => this.livenessOf(holder, assumed) !== "ended");
  }

  /** `holders` is what `byHolders` said. */
  withoutRunningHolder(slice: Slice, holders: Liveness): Liveness {
    // A later version may keep a slice alive in a way that this one does not know.
    const isProof = holders === "ended" && slice.version <= RECORD_VERSION;
    const outlivesHolders = slice.isHeldByMounts ?? slice.heldByMountNamespace !== undefined;
    if (isProof && !outlivesHolders) return "ended";
    const namespace = slice.holders[0]?.pidNamespace ?? this.#assumedNamespace(slice);
    const mounts = this.byMounts(slice.key, namespace);
    return mounts === "ended" && !isProof ? "unknown" : mounts;
  }

  /** `pidNamespace` is one that contains all the slice's processes. */
  byMounts(key: string, pidNamespace: number | undefined): Liveness {
    if (this.mounted.byKey.has(key)) return "running";
    return this.mounted.isComplete && this.seesAllOf(pidNamespace) ? "ended" : "unknown";
  }

  /**
   * Older records do not name their holders' PID namespace. It is taken to be the initial one, or
   * ours if the record was written in our mount namespace, and so with our /proc.
   */
  #assumedNamespace({ hostMountNamespace }: Slice): number | undefined {
    const { pidNamespace, isInitialNamespace } = processView();
    const isOurs = isInitialNamespace || hostMountNamespace === this.#mountNamespace;
    return isOurs ? pidNamespace : undefined;
  }
}
