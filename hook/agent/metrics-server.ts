// Serves the agent's metrics over HTTP, at /metrics.
import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { messageOf, SliceError } from "../base/errors.js";
import { escapeControls } from "../base/text.js";
import { CONTENT_TYPE, type Metrics } from "./metrics.js";

export type Address = Readonly<{ host: string; port: number }>;

export async function serveMetrics(metrics: Metrics, { host, port }: Address): Promise<Server> {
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

export function urlOf(server: Server): string {
  const { address, family, port } = server.address() as AddressInfo;
  return `http://${family === "IPv6" ? `[${address}]` : address}:${port}/metrics`;
}
