/** Just enough of containerd's CRI to start a container, since Debian has no crictl. */
import { once } from "node:events";
import { connect } from "node:http2";
import { createConnection } from "node:net";

/** A protobuf message, by field number. A list is a repeated field. */
type Message = { [field: number]: string | number | Message | readonly Message[] };

function varint(value: number): number[] {
  return value < 128 ? [value] : [(value & 127) | 128, ...varint(value >>> 7)];
}

function encode(message: Message): Buffer {
  const parts = Object.entries(message).flatMap(([field, held]) =>
    [held].flat().map((value) => {
      if (typeof value === "number") return Buffer.from([Number(field) << 3, ...varint(value)]);
      const bytes = typeof value === "string" ? Buffer.from(value) : encode(value);
      return Buffer.from([...varint((Number(field) << 3) | 2), ...varint(bytes.length), ...bytes]);
    }),
  );
  return Buffer.concat(parts);
}

/** Calls RuntimeService. Returns the id that the answer holds, if it is one that does. */
export async function callCri(socket: string, method: string, request: Message): Promise<string> {
  const session = connect("http://localhost", { createConnection: () => createConnection(socket) });
  const stream = session.request({
    ":method": "POST",
    ":path": `/runtime.v1.RuntimeService/${method}`,
    "content-type": "application/grpc",
    te: "trailers",
  });
  const body = encode(request);
  const frame = Buffer.alloc(5);
  frame.writeUInt32BE(body.length, 1);
  stream.end(Buffer.concat([frame, body]));

  const headers = {};
  let answer = "";
  for (const event of ["response", "trailers"])
    stream.on(event, (more) => Object.assign(headers, more));
  stream.setEncoding("latin1").on("data", (text) => (answer += text));
  await once(stream, "close").finally(() => session.close());
  if (headers["grpc-status"] !== "0") throw new Error(decodeURIComponent(headers["grpc-message"]));
  return /[0-9a-f]{64}/.exec(answer)?.[0] ?? "";
}

const pairs = (record) =>
  Object.entries<string>(record).map(([key, value]) => ({ 1: key, 2: value }));
/** The node's network, which needs no CNI, and a PID namespace for each container. */
const NAMESPACES = { 1: 2, 2: 1 };

export function podConfig({ name, annotations, cgroup }): Message {
  return {
    1: { 1: name, 2: name, 3: "test" },
    7: pairs(annotations),
    8: { 1: cgroup, 2: { 1: NAMESPACES } },
  };
}

export function containerConfig({ name, image, annotations, files, devices }): Message {
  return {
    1: { 1: name },
    2: { 1: image },
    7: files.map((path) => ({ 1: path, 2: path })),
    8: devices.map((path) => ({ 1: path, 2: path, 3: "rw" })),
    10: pairs(annotations),
    15: { 2: { 3: NAMESPACES } },
  };
}
