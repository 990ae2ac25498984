// Takes the swap probe's memory to host RAM and back. The probe's slice is stored nowhere, and the
// doctor sets its allowance, so this needs neither root nor the agent and moves no other slice.
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { closeSync, openSync, realpathSync, writeSync } from "node:fs";
import { dirname } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { SliceError } from "../base/errors.js";
import { DRIVER_DEADLINE_MS } from "../gpu/nvml.js";
import { limiterEntry } from "../inject/layout.js";
import { makeSliceDirectory } from "../inject/preload.js";
import { removeTemporaryDirectory } from "../inject/temporary-directory.js";
import { withFile } from "../linux/files.js";
import { identifySelf } from "../linux/processes.js";
import { planSchedule } from "../policy/schedule.js";
import type { HostGpu, Swap } from "../policy/types.js";
import { encodeLimits } from "../store/limits-file.js";
import { newKey, type StoredGrant } from "../store/records.js";
import { decodeSwapUsage, type SwapUsage } from "../store/swap-usage.js";
import { createUsageFile } from "../store/usage-file.js";
import { LIMIT_BYTES } from "./proof-result.js";
import type { SwapProbeReport } from "./swap-probe.js";
import { type Move, type RoundTrip, SWAP_FAILED_REMEDY } from "./swap-result.js";
import { probeEnvironment, type ProofContext } from "./trial.js";

const POLL_MS = 10;

/** The files of a swapping slice in a temporary directory. */
class TrialSlice {
  readonly directory: string;
  readonly #grant: StoredGrant;
  readonly #key = newKey([]);
  readonly #limitsFd: number;

  constructor(gpu: HostGpu) {
    const limits = { memoryBytes: LIMIT_BYTES, highestMemoryBytes: LIMIT_BYTES };
    this.#grant = { ...gpu, ...limits, computePercent: null, weight: 100 };
    this.directory = makeSliceDirectory(identifySelf(), (directory) =>
      createUsageFile(`${directory}/usage`, 0o600, { swap: this.#swap(0) }),
    );
    this.#limitsFd = openSync(`${this.directory}/limits`, "wx", 0o400);
    this.setState("active");
  }

  /** As `gpuslice suspend` and `resume` would leave it. */
  setState(state: "active" | "suspended"): void {
    const slice = {
      ...{ key: this.#key, name: "doctor", state, gpus: [this.#grant] },
      ...{ chargeManagedMemory: true, swap: this.#swap(state === "active" ? LIMIT_BYTES : 0) },
    };
    const limits = encodeLimits(slice, planSchedule([slice])[0] ?? []);
    writeSync(this.#limitsFd, limits, 0, limits.length, 0);
  }

  usage(): SwapUsage | undefined {
    return withFile(`${this.directory}/usage`, "r", (fd) => decodeSwapUsage(fd, [this.#grant]));
  }

  remove(): void {
    closeSync(this.#limitsFd);
    removeTemporaryDirectory(dirname(realpathSync(`${this.directory}/usage`)));
    removeTemporaryDirectory(this.directory);
  }

  #swap(allowanceBytes: number): Swap {
    const allowances = { [this.#grant.uuid]: allowanceBytes };
    return { allowances, hostAllowanceBytes: LIMIT_BYTES, timeoutMs: DRIVER_DEADLINE_MS };
  }
}

class Probe {
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #steps: SwapProbeReport["step"][] = [];
  #stderr = "";
  #hasEnded = false;

  constructor({ monitor }: ProofContext, gpu: HostGpu, slice: TrialSlice) {
    const preload = `${process.env.LD_PRELOAD ?? ""} ${limiterEntry(slice.directory)}`.trim();
    this.#child = spawn(process.execPath, ["doctor-swap-probe", gpu.uuid], {
      env: { ...probeEnvironment(monitor), LD_PRELOAD: preload },
    });
    this.#child.on("error", ({ message }) => (this.#stderr += message));
    this.#child.on("close", () => (this.#hasEnded = true));
    this.#child.stderr.setEncoding("utf8").on("data", (text: string) => (this.#stderr += text));
    createInterface(this.#child.stdout).on("line", (line) => {
      if (line.startsWith("{")) this.#steps.push((JSON.parse(line) as SwapProbeReport).step);
    });
  }

  get pid(): number {
    return this.#child.pid ?? 0;
  }

  /** Polls `read` until it gives a result. It fails if the probe ends, or takes too long. */
  async waitFor<T>(what: string, read: () => T | undefined): Promise<T> {
    const deadlineMs = performance.now() + DRIVER_DEADLINE_MS;
    for (;;) {
      const found = read();
      if (found !== undefined) return found;
      if (this.#hasEnded) throw trialFailure(`the probe failed while ${what}: ${this.#ending()}`);
      if (performance.now() > deadlineMs)
        throw trialFailure(`the probe was still ${what} after ${DRIVER_DEADLINE_MS / 1000} s`);
      await sleep(POLL_MS);
    }
  }

  async awaitPattern(): Promise<void> {
    await this.waitFor("writing its pattern", () => this.#steps[0]);
  }

  async isPatternIntact(): Promise<boolean> {
    this.#child.stdin.destroy();
    return (await this.waitFor("reading its pattern back", () => this.#steps[1])) === "intact";
  }

  /** A probe that is stuck in the driver may outlast SIGKILL, and must not keep the doctor waiting. */
  async stop(): Promise<void> {
    const child = this.#child;
    child.kill("SIGKILL");
    for (let tries = 0; tries < 100 && !this.#hasEnded; tries++) await sleep(POLL_MS);
    for (const stream of [child.stdin, child.stdout, child.stderr]) stream.destroy();
    child.unref();
  }

  #ending(): string {
    const lastLine = this.#stderr.trim().split("\n").at(-1) ?? "";
    const { signalCode, exitCode } = this.#child;
    return lastLine.replace(/^gpuslice: /, "") || `it ended with ${signalCode ?? exitCode}`;
  }
}

function trialFailure(problem: string): SliceError {
  return new SliceError("HOST_FAULT", problem, SWAP_FAILED_REMEDY);
}

export async function runRoundTrip(context: ProofContext, gpu: HostGpu): Promise<RoundTrip> {
  const slice = new TrialSlice(gpu);
  const probe = new Probe(context, gpu, slice);
  const driverBytes = (): number | undefined => {
    context.monitor.forget();
    return context.monitor.memoryByPid(gpu).get(probe.pid);
  };
  const move = async (what: string, isDone: (usage: SwapUsage) => boolean): Promise<Move> => {
    const { problem, gpus } = await probe.waitFor(what, () => {
      const usage = slice.usage();
      if (!usage?.processCount || usage.any.movingOut || usage.any.movingIn) return undefined;
      return usage.problem !== undefined || isDone(usage) ? usage : undefined;
    });
    return { problem, swappedBytes: gpus[0]?.swappedBytes ?? 0, driverBytes: driverBytes() };
  };
  try {
    await probe.awaitPattern();
    const driverBytesBefore = driverBytes();
    slice.setState("suspended");
    const out = await move("being moved out", ({ all, gpus: [own] }) =>
      Boolean(all.paused && own && own.residentBytes <= own.unmovableBytes),
    );
    slice.setState("active");
    if (out.problem) return { driverBytesBefore, out, isIntact: await probe.isPatternIntact() };
    const back = await move("being moved back", ({ gpus: [own] }) => own?.swappedBytes === 0);
    return { driverBytesBefore, out, back, isIntact: await probe.isPatternIntact() };
  } finally {
    await probe.stop();
    slice.remove();
  }
}
