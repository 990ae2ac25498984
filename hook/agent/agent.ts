// The optional daemon. It runs the memory guard, the queue and swap on timers, serves Prometheus
// metrics, and makes slices for users without root. It never blocks on the driver, and outlasts any
// failure of it.
import { close as closeDebugger } from "node:inspector";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, SliceError } from "../base/errors.js";
import { openLog } from "../base/log.js";
import { escapeControls } from "../base/text.js";
import { DriverSession } from "../gpu/session.js";
import { isHostRoot } from "../linux/privileges.js";
import { refreshGroups } from "../slices/groups.js";
import { saveInBackground } from "../slices/history/record.js";
import { guardStep, type ReportFailure } from "./guard-step.js";
import { CHECK_INTERVAL_MS } from "./guard.js";
import type { LiveConfig } from "./live-config.js";
import { type Address, serveMetrics, urlOf } from "./metrics-server.js";
import { DRIVER_PATIENCE_MS, Metrics } from "./metrics.js";
import { QUEUE_INTERVAL_MS, QueueServer } from "./queue.js";
import { UserSocket } from "./socket/server.js";
import { SwapController } from "./swap.js";

const REPEAT_FAILURE_MS = 60_000;
/** With no guard, the timer only notices and logs a driver that fails. */
const UNGUARDED_INTERVAL_MS = 5000;
const CONFIG_INTERVAL_MS = 1000;
const HISTORY_INTERVAL_MS = 60_000;

/** Runs until SIGTERM or SIGINT. Slices keep working without it. */
export async function runAgent(live: LiveConfig, address: Address | undefined): Promise<void> {
  const config = live.current;
  if (config.guard !== "off" && !isHostRoot()) {
    const remedy = 'use sudo, or set "guard" to "off" in the configuration to serve only metrics';
    throw new SliceError("NOT_PERMITTED", "the guard needs root", remedy);
  }
  closeDebugger(); // in case SIGUSR1 came before hook/main.ts began to ignore it
  const stop = new AbortController();
  for (const signal of ["SIGTERM", "SIGINT"]) process.once(signal, () => stop.abort());
  const driver = new DriverSession(config.nvmlLibrary);
  const queue = isHostRoot() ? new QueueServer(config) : undefined;
  const swap = isHostRoot() ? new SwapController(config) : undefined;
  const socket = isHostRoot() ? new UserSocket(live) : undefined;
  stop.signal.addEventListener("abort", () =>
    [driver, queue, swap].forEach((each) => each?.close()),
  );
  const metrics = new Metrics(live, driver);
  const report = reporter(live);
  const serveQueue = (): Promise<void> | undefined =>
    queue?.serve(live.current).catch((error: unknown) => {
      if (!stop.signal.aborted) report(`the agent cannot serve the queue: ${messageOf(error)}`);
    });
  const serveSwap = (): Promise<void> | undefined =>
    swap?.serve(live.current).catch((error: unknown) => {
      if (!stop.signal.aborted) report(`the agent cannot serve swap: ${messageOf(error)}`);
    });
  const serveUsers = async (): Promise<void> => {
    try {
      await socket?.follow();
      socket?.removeEndedSlices();
    } catch (error) {
      report(`the agent cannot serve users without root: ${messageOf(error)}`);
    }
  };
  const server = address && (await serveMetrics(metrics, address));
  try {
    await driver.read(DRIVER_PATIENCE_MS).catch(() => undefined); // guardStep() reports a failure
    const queueing = repeat(() => QUEUE_INTERVAL_MS, stop.signal, serveQueue);
    await serveUsers();
    const where = server ? `at ${urlOf(server)}` : "off";
    console.log(`agent started: guard ${config.guard}, metrics ${where}`);
    const guardMs = (): number =>
      live.current.guard === "off" ? UNGUARDED_INTERVAL_MS : CHECK_INTERVAL_MS;
    await Promise.all([
      queueing,
      swap && repeat(() => swap.pollMs, stop.signal, serveSwap),
      repeat(() => CONFIG_INTERVAL_MS, stop.signal, serveUsers),
      repeat(guardMs, stop.signal, guardStep(live, { driver, metrics, report, stop: stop.signal })),
      repeat(
        () => CONFIG_INTERVAL_MS,
        stop.signal,
        () => followConfig(live, report),
      ),
      repeat(
        () => HISTORY_INTERVAL_MS,
        stop.signal,
        () => isHostRoot() && saveInBackground(live.current, "soon"),
      ),
    ]);
  } finally {
    server?.close().closeAllConnections();
    socket?.close();
    driver.close();
  }
}

/** Runs `step` at once, and then at each interval, counted from the start of the last step. */
async function repeat(
  intervalMs: () => number,
  stop: AbortSignal,
  step: () => unknown,
): Promise<void> {
  while (!stop.aborted) {
    const startMs = performance.now();
    await step();
    const nextMs = startMs + intervalMs();
    await sleep(Math.max(0, nextMs - performance.now()), undefined, { signal: stop }).catch(
      () => undefined,
    );
  }
}

function followConfig(live: LiveConfig, report: ReportFailure): void {
  const news = live.refresh();
  if (news === undefined) return;
  const message = `the agent ${escapeControls(news)}`;
  openLog(live.current.logFile).info(message);
  console.error(message);
  try {
    if (isHostRoot()) refreshGroups(live.current); // a group may have got a quota
  } catch (error) {
    report(`the agent cannot look up groups: ${messageOf(error)}`);
  }
}

/** Logs each distinct failure at most once in REPEAT_FAILURE_MS. */
function reporter(live: LiveConfig): ReportFailure {
  const recent = new Set<string>();
  return (text) => {
    const message = escapeControls(text);
    if (recent.has(message)) return;
    recent.add(message);
    setTimeout(() => recent.delete(message), REPEAT_FAILURE_MS).unref();
    openLog(live.current.logFile).error(message);
    console.error(message);
  };
}
