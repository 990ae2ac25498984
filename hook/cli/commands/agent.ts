// `gpuslice agent`: runs the daemon that serves the queue, swap and metrics, and guards memory limits.
import { LiveConfig } from "../../agent/live-config.js";
import type { Address } from "../../agent/metrics-server.js";
import { SliceError } from "../../base/errors.js";
import { quote } from "../../base/text.js";
import { type Command, STRING_OPTION } from "../command.js";

const LOOPBACK = "127.0.0.1";
const DEFAULT_ADDRESS = `${LOOPBACK}:9477`;

function parseAddress(text: string): Address | undefined {
  if (text === "none") return undefined;
  const [, bracketed, plain, port] = /^(?:\[(.+)\]:|([^:]+):)?(\d{1,5})$/.exec(text) ?? [];
  if (Number(port) < 2 ** 16) return { host: bracketed ?? plain ?? LOOPBACK, port: Number(port) };
  const remedy = `give HOST:PORT, such as ${DEFAULT_ADDRESS}, or none`;
  throw new SliceError("BAD_USAGE", `--listen ${quote(text)} is not an address`, remedy);
}

const command: Command<{ listen: string }> = {
  command: "agent",
  describe: "Serve the queue, swap and metrics, and stop programs that bypass the limiter",
  builder: (yargs) =>
    yargs.parserConfiguration({ "duplicate-arguments-array": false }).option("listen", {
      ...STRING_OPTION,
      default: DEFAULT_ADDRESS,
      describe: "HOST:PORT for the metrics, or none",
    }),
  handler: async ({ config, listen }) => {
    const address = parseAddress(listen);
    // Imported here, so that other commands do not load prom-client.
    const { runAgent } = await import("../../agent/agent.js");
    await runAgent(new LiveConfig(config), address);
  },
};
export default command;
