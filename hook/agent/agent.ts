// The optional daemon. It runs the memory guard on a timer, and serves Prometheus metrics.
import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { messageOf, SliceError } from "../base/errors.js";
import { openLog } from "../base/log.js";
import { escapeControls, quote } from "../base/text.js";
import { formatBytes } from "../base/units.js";
import { GpuMonitor } from "../gpu/monitor.js";
import { isHostRoot } from "../linux/privileges.js";
import type { Config } from "../policy/config.js";
import { describeGpu } from "../policy/types.js";
import { type Action, Guard, CHECK_INTERVAL_MS } from "./guard.js";
import { CONTENT_TYPE, Metrics } from "./metrics.js";

export type Address = Readonly<{ host: string; port: number }>;

const REPEAT_FAILURE_MS = 60_000;

/** Runs until SIGTERM or SIGINT. Slices keep working without it. */
export async function runAgent(config: Config, address: Address | undefined): Promise<void> {
  if (config.guard !== "off" && !isHostRoot()) {
    const remedy = 'use sudo, or set "guard" to "off" in the configuration to serve only metrics';
    throw new SliceError("NOT_PERMITTED", "the guard needs root", remedy);
  }
  const stopped = Promise.race(["SIGTERM", "SIGINT"].map((signal) => once(process, signal)));
  const monitor = new GpuMonitor(config.nvmlLibrary);
  const metrics = new Metrics(config, monitor);
  const server = address && (await serve(metrics, address));
  const guardTimer = config.guard === "off" ? undefined : startGuard(config, monitor, metrics);
  const where = server ? `at ${urlOf(server)}` : "off";
  console.log(`agent started: guard ${config.guard}, metrics ${where}`);

  await stopped;
  clearInterval(guardTimer);
  server?.close().closeAllConnections();
}

function startGuard(config: Config, monitor: GpuMonitor, metrics: Metrics): NodeJS.Timeout {
  const log = openLog(config.logFile);
  let quietUntilMs = 0;
  const fail = (what: string, error: unknown): void => {
    metrics.countFailure();
    if (performance.now() < quietUntilMs) return;
    quietUntilMs = performance.now() + REPEAT_FAILURE_MS;
    const message = `the guard cannot check ${what}: ${escapeControls(messageOf(error))}`;
    log.error(message);
    console.error(message);
  };
  const guard = new Guard(config, monitor, {
    onFailure: (gpu, error) => fail(describeGpu(gpu), error),
    onAction: (action) => {
      const { slice, gpu, ...figures } = action;
      const { key, engine, id, name } = slice;
      const message = describeAction(action);
      metrics.countAction(action);
      log.warn({ key, engine, id, name, gpu: gpu.uuid, ...figures }, message);
      console.error(message);
    },
  });
  return setInterval(() => {
    try {
      guard.check();
    } catch (error) {
      fail("the slices", error);
    }
  }, CHECK_INTERVAL_MS);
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
