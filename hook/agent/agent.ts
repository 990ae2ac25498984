// The optional daemon. It runs the memory guard, the queue and swap on timers, serves Prometheus
// metrics, and makes slices for users without root. It never blocks on the driver, and outlasts any
// failure of it.
import { once } from "node:events";
import { createServer, type Server } from "node:http";
import { close as closeDebugger } from "node:inspector";
import type { AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, SliceError } from "../base/errors.js";
import { openLog } from "../base/log.js";
import { escapeControls, quote } from "../base/text.js";
import { sameUnitFor } from "../base/units.js";
import { DriverSession } from "../gpu/session.js";
import { isHostRoot } from "../linux/privileges.js";
import type { Config } from "../policy/config.js";
import { describeGpu } from "../policy/types.js";
import { refreshGroups } from "../slices/groups.js";
import { type Action, Guard, CHECK_INTERVAL_MS } from "./guard.js";
import type { LiveConfig } from "./live-config.js";
import { CONTENT_TYPE, DRIVER_PATIENCE_MS, Metrics } from "./metrics.js";
import { saveInBackground } from "../slices/history/record.js";
import { QUEUE_INTERVAL_MS, QueueServer } from "./queue.js";
import { UserSocket } from "./socket/server.js";
import { SwapController } from "./swap.js";

export type Address = Readonly<{ host: string; port: number }>;

const REPEAT_FAILURE_MS = 60_000;
/** With no guard, the timer only notices and logs a driver that fails. */
const UNGUARDED_INTERVAL_MS = 5000;
const CONFIG_INTERVAL_MS = 1000;
const HISTORY_INTERVAL_MS = 60_000;

type ReportFailure = (message: string) => void;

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
  const server = address && (await serve(metrics, address));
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

type GuardContext = Readonly<{
  driver: DriverSession;
  metrics: Metrics;
  report: ReportFailure;
  stop: AbortSignal;
}>;

/** Returns a step that reads the driver and gives its figures to the guard, if that is on. */
function guardStep(
  live: LiveConfig,
  { driver, metrics, report, stop }: GuardContext,
): () => Promise<void> {
  let guarding: Readonly<{ config: Config; guard: Guard }> | undefined;
  return async () => {
    const config = live.current;
    const isOn = config.guard !== "off" && isHostRoot();
    const fail: ReportFailure = (text) => {
      if (isOn) metrics.countFailure();
      report(`the ${isOn ? "guard" : "agent"} ${text}`);
    };
    // A guard is kept if it can be, since it remembers whom it has already reported.
    const isCurrent =
      guarding?.config.guard === config.guard && guarding.config.logFile === config.logFile;
    if (!isCurrent)
      guarding = isOn ? { config, guard: createGuard(config, metrics, fail) } : undefined;
    try {
      const { readings, failures } = await driver.read();
      for (const failure of failures) fail(`cannot check ${failure}`);
      guarding?.guard.check(readings);
    } catch (error) {
      if (!stop.aborted) fail(`cannot check the GPUs: ${messageOf(error)}`);
    }
  };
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

function createGuard(config: Config, metrics: Metrics, fail: ReportFailure): Guard {
  const log = openLog(config.logFile);
  return new Guard(config, {
    onFailure: (gpu, error) => fail(`cannot check ${describeGpu(gpu)}: ${messageOf(error)}`),
    onAction: (action) => {
      const { slice, gpu, ...figures } = action;
      const { key, engine, id, name } = slice;
      const message = describeAction(action);
      metrics.countAction(action);
      log.warn({ key, engine, id, name, gpu: gpu.uuid, ...figures }, message);
      console.error(message);
    },
  });
}

function describeAction({ action, slice, gpu, limitBytes, heldBytes, offender }: Action): string {
  const size = sameUnitFor([heldBytes, limitBytes, offender.heldBytes, offender.chargedBytes]);
  return (
    `${action === "kill" ? "killed" : "would kill"} process ${offender.pid} ` +
    `${quote(offender.name)}: slice ${quote(slice.name)} holds ${size(heldBytes)} of ` +
    `GPU ${gpu.index}, over its limit of ${size(limitBytes)}; the process holds ` +
    `${size(offender.heldBytes)}, and the limiter charged it ${size(offender.chargedBytes)}`
  );
}

async function serve(metrics: Metrics, { host, port }: Address): Promise<Server> {
  const server = createServer((request, response) => {
    const respond = (status: number, body: string): void => {
      response.writeHead(status, { "Content-Type": CONTENT_TYPE }).end(body);
    };
    if (request.url?.split("?")[0] !== "/metrics") {
      respond(404, "see /metrics\n");
      return;
    }
    metrics.scrape().then(
      (text) => respond(200, text),
      (error: unknown) => respond(500, `${escapeControls(messageOf(error))}\n`),
    );
  });
  try {
    await once(server.listen(port, host), "listening");
  } catch (cause) {
    const problem = `cannot serve metrics (${messageOf(cause)})`;
    const remedy = "stop the agent that already runs, or choose another address with --listen";
    throw new SliceError("HOST_FAULT", problem, remedy, { cause });
  }
  return server;
}

function urlOf(server: Server): string {
  const { address, family, port } = server.address() as AddressInfo;
  return `http://${family === "IPv6" ? `[${address}]` : address}:${port}/metrics`;
}
