// Reads the driver again and again without blocking the event loop, for the agent and `top`. NVML
// finds the GPUs only when it starts, so the session restarts it when they may have changed.
import { readdirSync, statSync } from "node:fs";
import { tolerate } from "../base/errors.js";
import { type Detail, DRIVER_DEADLINE_MS, DriverStalled } from "./nvml.js";
import { refuseWsl } from "./platform.js";
import { QueryProcess } from "./query-process.js";
import { type DriverReport, parseReport } from "./report.js";

/** While calls fail, NVML is restarted at intervals that double between these bounds. */
const RETRY_MS = { first: 500, longest: 16_000 };

/** Processes that SIGKILL has not ended. More would only queue up behind them in the driver. */
const MAX_ABANDONED = 4;

export class DriverSession {
  readonly #nvmlLibrary: string | undefined;
  readonly #detail: Detail;
  readonly #abandoned = new Set<QueryProcess>();
  #current: Readonly<{ query: QueryProcess; devices: string }> | undefined;
  #pending: Readonly<{ report: Promise<DriverReport>; sinceMs: number }> | undefined;
  #retry: Readonly<{ atMs: number; intervalMs: number }> | undefined;
  #failure: Error | undefined;
  #latest: DriverReport | undefined;

  constructor(nvmlLibrary: string | undefined, detail: Detail = "usage") {
    this.#detail = detail;
    this.#nvmlLibrary = nvmlLibrary;
  }

  /** The last report that was read, however old. */
  get latest(): DriverReport | undefined {
    return this.#latest;
  }

  /**
   * The driver's current figures. Calls that overlap share one report. It rejects with DriverStalled
   * once that report has taken `patienceMs`. After any failure, just call it again.
   */
  async read(patienceMs = DRIVER_DEADLINE_MS): Promise<DriverReport> {
    this.#pending ??= {
      report: this.#readAndRecover().finally(() => (this.#pending = undefined)),
      sinceMs: performance.now(),
    };
    return within(this.#pending.report, this.#pending.sinceMs, patienceMs);
  }

  /** Releases the driver. A later read opens it again. */
  close(): void {
    const query = this.#current?.query;
    if (!query) return;
    this.#current = undefined;
    this.#abandoned.add(query);
    void query.exited.then(() => this.#abandoned.delete(query));
    query.abandon();
  }

  async #readAndRecover(): Promise<DriverReport> {
    const devices = describeDevices();
    const isRetryDue = this.#retry !== undefined && performance.now() >= this.#retry.atMs;
    if (isRetryDue || devices !== this.#current?.devices) this.close();
    if (this.#failure && (!isRetryDue || this.#abandoned.size >= MAX_ABANDONED)) {
      throw this.#failure;
    }

    let isHealthy = false;
    try {
      refuseWsl();
      this.#current ??= { query: new QueryProcess(this.#nvmlLibrary, this.#detail), devices };
      const line = this.#current.query.nextLine();
      const report = parseReport(await within(line, performance.now(), DRIVER_DEADLINE_MS));
      this.#latest = report;
      this.#failure = undefined;
      isHealthy = report.failures.length === 0 && report.readings.length > 0;
      return report;
    } catch (error) {
      this.#failure = error as Error;
      this.close();
      throw error;
    } finally {
      if (isHealthy) this.#retry = undefined;
      else if (isRetryDue || !this.#retry) this.#scheduleRetry();
    }
  }

  #scheduleRetry(): void {
    const doubled = this.#retry ? 2 * this.#retry.intervalMs : RETRY_MS.first;
    const intervalMs = Math.min(doubled, RETRY_MS.longest);
    this.#retry = { atMs: performance.now() + intervalMs, intervalMs };
  }
}

/** Changes when the driver is reloaded or a GPU comes or goes. Neither lookup enters the driver. */
function describeDevices(): string {
  const control = statSync("/dev/nvidiactl", { throwIfNoEntry: false });
  const gpus = tolerate(["ENOENT", "EACCES"], () => readdirSync("/proc/driver/nvidia/gpus"));
  return [control?.ino, control?.ctimeMs, gpus].join(" ");
}

function within<T>(answer: Promise<T>, sinceMs: number, deadlineMs: number): Promise<T> {
  return new Promise((resolve, reject) => {
    const giveUp = (): void => reject(new DriverStalled(performance.now() - sinceMs));
    // If this process was stopped or busy, the answer may be waiting: setImmediate runs after I/O.
    const leftMs = Math.max(0, sinceMs + deadlineMs - performance.now());
    const timer = setTimeout(() => setImmediate(giveUp), leftMs);
    void answer.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
