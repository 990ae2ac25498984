// The optional daemon. It runs the memory guard on a timer, and serves Prometheus metrics. It never
// blocks on the driver, and outlasts any failure of it.
import { once } from "node:events";
import { createServer, type Server } from "node:http";
import { close as closeDebugger } from "node:inspector";
import type { AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, SliceError } from "../base/errors.js";
import { openLog } from "../base/log.js";
import { escapeControls, quote } from "../base/text.js";
import { formatBytes } from "../base/units.js";
import type { DriverReport } from "../gpu/report.js";
import { DriverSession } from "../gpu/session.js";
import { isHostRoot } from "../linux/privileges.js";
import type { Config } from "../policy/config.js";
import { describeGpu } from "../policy/types.js";
import { type Action, Guard, CHECK_INTERVAL_MS } from "./guard.js";
import { CONTENT_TYPE, DRIVER_PATIENCE_MS, Metrics } from "./metrics.js";

export type Address = Readonly<{ host: string; port: number }>;

const REPEAT_FAILURE_MS = 60_000;
/** With no guard, the timer only notices and logs a driver that fails. */
const UNGUARDED_INTERVAL_MS = 5000;

type ReportFailure = (message: string) => void;

/** Runs until SIGTERM or SIGINT. Slices keep working without it. */
export async function runAgent(config: Config, address: Address | undefined): Promise<void> {
  if (config.guard !== "off" && !isHostRoot()) {
    const remedy = 'use sudo, or set "guard" to "off" in the configuration to serve only metrics';
    throw new SliceError("NOT_PERMITTED", "the guard needs root", remedy);
  }
  closeDebugger(); // in case SIGUSR1 came before hook/main.ts began to ignore it
  const stop = new AbortController();
  for (const signal of ["SIGTERM", "SIGINT"]) process.once(signal, () => stop.abort());
  const driver = new DriverSession(config.nvmlLibrary);
  stop.signal.addEventListener("abort", () => driver.close());
  const metrics = new Metrics(config, driver);
  const server = address && (await serve(metrics, address));
  try {
    await driver.read(DRIVER_PATIENCE_MS).catch(() => undefined); // watch() reports a failure
    const where = server ? `at ${urlOf(server)}` : "off";
    console.log(`agent started: guard ${config.guard}, metrics ${where}`);
    await watch(config, driver, metrics, stop.signal);
  } finally {
    server?.close().closeAllConnections();
    driver.close();
  }
}

/** Reads the driver on a timer, and gives each report to everything that acts on one. */
async function watch(
  config: Config,
  driver: DriverSession,
  metrics: Metrics,
  stop: AbortSignal,
): Promise<void> {
  const reportFailure = failureReporter(config);
  const fail: ReportFailure = (message) => {
    if (config.guard !== "off") metrics.countFailure();
    reportFailure(message);
  };
  const guard = config.guard === "off" ? undefined : createGuard(config, metrics, fail);
  const act = ({ readings, failures }: DriverReport): void => {
    for (const failure of failures) fail(`cannot check ${failure}`);
    guard?.check(readings);
  };
  const isStopping = (): boolean => stop.aborted;

  while (!isStopping()) {
    const nextMs = performance.now() + (guard ? CHECK_INTERVAL_MS : UNGUARDED_INTERVAL_MS);
    try {
      act(await driver.read());
    } catch (error) {
      if (!isStopping()) fail(`cannot check the GPUs: ${messageOf(error)}`);
    }
    const leftMs = Math.max(0, nextMs - performance.now());
    await sleep(leftMs, undefined, { signal: stop }).catch(() => undefined);
  }
}

/** Logs each distinct failure at most once in REPEAT_FAILURE_MS. */
function failureReporter(config: Config): ReportFailure {
  const log = openLog(config.logFile);
  const recent = new Set<string>();
  return (text) => {
    const message = `the ${config.guard === "off" ? "agent" : "guard"} ${escapeControls(text)}`;
    if (recent.has(message)) return;
    recent.add(message);
    setTimeout(() => recent.delete(message), REPEAT_FAILURE_MS).unref();
    log.error(message);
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
  return (
    `${action === "kill" ? "killed" : "would kill"} process ${offender.pid} ` +
    `${quote(offender.name)}: slice ${quote(slice.name)} holds ${formatBytes(heldBytes)} of ` +
    `GPU ${gpu.index}, over its limit of ${formatBytes(limitBytes)}; the process holds ` +
    `${formatBytes(offender.heldBytes)}, and the limiter charged it ${formatBytes(offender.chargedBytes)}`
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
