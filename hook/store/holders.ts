// The processes that keep a slice alive, and whether they still run. A PID and a start time mean
// something only in the PID and time namespaces in which they were read, so those are stored too.
import { append } from "../base/maps.js";
import { processView } from "../linux/process-view.js";
import * as proc from "../linux/processes.js";

export type Holder = proc.ProcessId &
  Readonly<{
    /** Of the gpuslice that wrote the record. Older records have neither. */
    pidNamespace?: number | undefined;
    bootTimeOffset?: number | undefined;
  }>;

/** Only "ended" is a proof. Whatever is "unknown" is treated as running. */
export type Liveness = "running" | "ended" | "unknown";

export function asHolder(process: proc.ProcessId): Holder {
  const { pidNamespace, bootTimeOffset } = processView();
  return { ...process, pidNamespace, bootTimeOffset };
}

/** Whether `pid`, in this process's PID namespace, is the holder's PID. */
export function hasPid(holder: Holder, pid: number): boolean {
  const own = processView().pidNamespace;
  return holder.pid === pid && (holder.pidNamespace ?? own) === own;
}

/** Looks holders up. It walks /proc at most once, and only for a holder in another PID namespace. */
export class HolderFinder {
  readonly #view = processView();
  #byInnerPid: Map<number, number[]> | undefined;
  #visibleNamespaces: Set<number | undefined> | undefined;

  /** `assumed` is the PID namespace of a holder whose record does not name one. */
  livenessOf(holder: Holder, assumed: number | undefined): Liveness {
    if (this.pidOf(holder) !== undefined) return "running";
    const namespace = holder.pidNamespace ?? assumed;
    const isLocal = namespace === this.#view.pidNamespace;
    if (isLocal ? this.#view.pidNamespace === undefined : !this.seesAllOf(namespace)) {
      return "unknown";
    }
    if (isLocal && proc.isHidden(holder.pid)) return "unknown";
    // Start times from two time namespaces cannot be compared, so only a free PID is a proof.
    const isSameClock = (holder.bootTimeOffset ?? 0) === this.#view.bootTimeOffset;
    return isSameClock || !this.#candidates(holder).some(proc.identify) ? "ended" : "unknown";
  }

  /** The PID that a running holder has in this process's /proc. */
  pidOf(holder: Holder): number | undefined {
    return this.#candidates(holder).find(
      (pid) => proc.identify(pid)?.startTicks === holder.startTicks,
    );
  }

  /** Whether /proc shows every process of that PID namespace: it is ours, or one below ours. */
  seesAllOf(namespace: number | undefined): boolean {
    const { pidNamespace, isInitialNamespace, hidesProcesses } = this.#view;
    if (hidesProcesses || pidNamespace === undefined || namespace === undefined) return false;
    if (isInitialNamespace || namespace === pidNamespace) return true;
    this.#visibleNamespaces ??= new Set(proc.allPids().map((pid) => proc.namespaceOf(pid, "pid")));
    return this.#visibleNamespaces.has(namespace);
  }

  #candidates(holder: Holder): number[] {
    if (hasPid(holder, holder.pid)) return [holder.pid];
    this.#byInnerPid ??= indexByInnerPid();
    return this.#byInnerPid.get(holder.pid) ?? [];
  }
}

/** A process has a PID in its own namespace and in each one above it. */
function indexByInnerPid(): Map<number, number[]> {
  const index = new Map<number, number[]>();
  for (const pid of proc.allPids()) {
    for (const inner of proc.namesOf(pid)?.pids ?? []) append(index, inner, pid);
  }
  return index;
}
