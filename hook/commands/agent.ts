import type { Command } from "../cli.js";
import { loadConfig } from "../config.js";
import { SliceError } from "../errors.js";
import type { Address } from "../monitor/agent.js";
import { quote } from "../text.js";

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
  describe: "Serve Prometheus metrics, and stop programs that go round the limiter",
  builder: (yargs) =>
    yargs.parserConfiguration({ "duplicate-arguments-array": false }).option("listen", {
      type: "string",
      requiresArg: true,
      default: DEFAULT_ADDRESS,
      describe: "HOST:PORT for the metrics, or none",
    }),
  handler: async ({ config, listen }) => {
    const address = parseAddress(listen);
    const { runAgent } = await import("../monitor/agent.js"); // spares other commands prom-client
    await runAgent(loadConfig(config), address);
  },
};
export default command;
