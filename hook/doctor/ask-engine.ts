// Asks a running Docker or containerd which runtimes it uses, over a socket that it listens on.
import { once } from "node:events";
import { get, type IncomingMessage } from "node:http";
import { connect } from "node:http2";
import { createConnection } from "node:net";
import { json, text } from "node:stream/consumers";
import { socketsOf } from "../install/daemons.js";

const DEADLINE_SECONDS = 10;

/** `programs` has each runtime's name and its program, which is empty if it has a shim of its own. */
export type RuntimesInUse = Readonly<{
  defaultName: string;
  programs: Readonly<Record<string, string>>;
}>;

type DockerInfo = Readonly<{ DefaultRuntime: string; Runtimes: Record<string, { path?: string }> }>;

export function askDocker(pid: number): Promise<RuntimesInUse> {
  return ask(pid, /\/metrics\.sock$|\/libnetwork\//, async (socketPath, signal) => {
    const request = get({ socketPath, path: "/info", signal, agent: false });
    const [response] = (await once(request, "response")) as [IncomingMessage];
    if (response.statusCode !== 200) throw new Error(`it answered ${response.statusCode}`);
    const info = (await json(response)) as DockerInfo;
    const programs = Object.entries(info.Runtimes).map(([name, { path }]) => [name, path ?? ""]);
    return {
      defaultName: info.DefaultRuntime,
      programs: Object.fromEntries(programs) as Record<string, string>,
    };
  });
}

/** A gRPC frame (not compressed, 2 bytes long) that holds CRI's StatusRequest{verbose: true}. */
const VERBOSE_STATUS = Buffer.from([0, 0, 0, 0, 2, 0x08, 1]);

/** The name of its default runtime. A verbose status has the CRI plugin's settings, as JSON. */
export function askContainerd(pid: number): Promise<string> {
  return ask(pid, /\.ttrpc$|\/(debug|nri)\.sock$/, async (path, signal) => {
    const session = connect("http://localhost", { createConnection: () => createConnection(path) });
    session.on("error", () => undefined); // the stream gets it too
    try {
      const headers = {
        ":method": "POST",
        ":path": "/runtime.v1.RuntimeService/Status",
        "content-type": "application/grpc",
        te: "trailers",
      };
      const answer = await text(session.request(headers, { signal }).end(VERBOSE_STATUS));
      const name = /"defaultRuntimeName":"([^"]*)"/.exec(answer)?.[1];
      if (name === undefined) throw new Error("its CRI plugin is not running");
      return name;
    } finally {
      session.destroy();
    }
  });
}

/** `otherServices` matches the daemon's sockets that do not serve its API. */
async function ask<T>(
  pid: number,
  otherServices: RegExp,
  question: (socket: string, signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const signal = AbortSignal.timeout(DEADLINE_SECONDS * 1000);
  let failure: unknown = new Error("it listens on no Unix socket");
  for (const socket of socketsOf(pid).filter((path) => !otherServices.test(path))) {
    try {
      return await question(socket, signal);
    } catch (cause) {
      if (signal.aborted) throw new Error(`it gave no answer in ${DEADLINE_SECONDS} s`, { cause });
      failure = cause;
    }
  }
  throw failure;
}
