// Maps the PIDs in usage files to the host's. Each process is read at most once, and a lookup does
// not depend on how many containers have a process with the same PID, as all do for PID 1.
import { append } from "../base/maps.js";
import * as proc from "../linux/processes.js";
import type { Slice } from "../store/records.js";
import type { ProcessUsage } from "../store/usage-file.js";

type Named = Readonly<{ hostPid: number; name: string }>;

type Candidate = Named & Readonly<{ pidNamespace: number | undefined }>;

/** Processes with one inner PID, listed under each enclosing cgroup, their PID namespace and "pid N". */
type Candidates = Map<string | number | undefined, Candidate[]>;

export class ProcessFinder {
  #byInnerPid: Map<number, Named[]> | undefined;
  readonly #candidates = new Map<number, Candidates>();

  find({ pid, pidNamespace }: ProcessUsage, slice: Slice): Named | undefined {
    const candidates = this.#withInnerPid(pid);
    if (slice.cgroup) {
      // Only root sees other users' namespaces. The cgroup is the next best thing.
      return candidates
        .get(slice.cgroup)
        ?.find((each) => !pidNamespace || (each.pidNamespace ?? pidNamespace) === pidNamespace);
    }
    const inNamespace = candidates.get(pidNamespace)?.[0];
    if (inNamespace || slice.pidNamespace) return inNamespace;
    const onHost = candidates.get(`pid ${pid}`)?.[0];
    return pidNamespace && onHost?.pidNamespace ? undefined : onHost;
  }

  #withInnerPid(innerPid: number): Candidates {
    const known = this.#candidates.get(innerPid);
    if (known) return known;
    this.#byInnerPid ??= indexProcesses();
    const candidates: Candidates = new Map();
    for (const named of this.#byInnerPid.get(innerPid) ?? []) {
      const candidate = { ...named, pidNamespace: proc.namespaceOf(named.hostPid, "pid") };
      const cgroups = proc.enclosingCgroups(proc.cgroupOf(named.hostPid));
      for (const key of [...cgroups, candidate.pidNamespace, `pid ${named.hostPid}`]) {
        append(candidates, key, candidate);
      }
    }
    this.#candidates.set(innerPid, candidates);
    return candidates;
  }
}

function indexProcesses(): Map<number, Named[]> {
  const index = new Map<number, Named[]>();
  for (const hostPid of proc.allPids()) {
    const names = proc.namesOf(hostPid);
    if (names) append(index, names.innerPid, { hostPid, name: names.name });
  }
  return index;
}
