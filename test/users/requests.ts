/** Requests for the agent's socket: sound ones, and ones with something changed. */
import fc from "fast-check";

export const SEED = 20261226;

export const createFor = (pid: number) => ({
  create: {
    name: "job",
    request: {
      memory: { bytes: 1 << 30 },
      memorySource: "--memory",
      compute: { percent: 1 },
      weight: 100,
      gpus: { 0: { memory: { percent: 1 } } },
      select: { devices: ["0"] },
      wait: { seconds: 0 },
    },
    gpus: { names: ["all"] },
    container: { engine: "podman", id: "a".repeat(64), pid },
  },
});

export const updateOf = (key: string) => ({
  update: { key, request: { memory: { percent: 2 }, weight: 5 }, lifted: ["compute"] },
});

const KEYS = ["__proto__", "constructor", "uid", "user", "cgroup", "scope", "kind", "count", "0"];
const ODD = [-1, 0, 0.5, 1, 16, 2 ** 31, 2 ** 53, 1e308, null, true, "", "slurm", "all", [], {}];
const TEXTS = ["../../etc", "\0", "\ud800", "\x1b[2J", "GPU-", "x".repeat(257)];
const oddValue = fc.oneof(fc.constantFrom<unknown>(...ODD, ...TEXTS), fc.jsonValue(), fc.double());

function pathsIn(value: unknown): string[][] {
  if (typeof value !== "object" || value === null) return [];
  return Object.entries(value).flatMap(([key, child]) => [
    [key],
    ...pathsIn(child).map((path) => [key, ...path]),
  ]);
}

function withValue(value: any, [key, ...rest]: string[], replacement: unknown): unknown {
  const child = rest.length > 0 ? withValue(value[key], rest, replacement) : replacement;
  return Array.isArray(value) ? value.with(Number(key) || 0, child) : { ...value, [key]: child };
}

/** One line each, without its newline: a field replaced, dropped or added, bytes changed, or noise. */
export function brokenLines(...sound: object[]): fc.Arbitrary<Buffer> {
  const changed = fc
    .constantFrom(...sound)
    .chain((request) =>
      fc
        .tuple(
          fc.constantFrom(...pathsIn(request)),
          fc.option(fc.constantFrom(...KEYS), { freq: 2 }),
          fc.option(oddValue, { nil: undefined }),
        )
        .map(([path, added, value]) =>
          withValue(request, added === null ? path : path.with(-1, added), value),
        ),
    );
  const spliced = fc
    .tuple(fc.constantFrom(...sound), fc.nat(400), fc.nat(3), fc.uint8Array({ maxLength: 3 }))
    .map(([request, at, dropped, bytes]) => {
      const line = Buffer.from(JSON.stringify(request));
      return Buffer.concat([line.subarray(0, at), bytes, line.subarray(at + dropped)]);
    });
  return fc
    .oneof(
      { weight: 6, arbitrary: changed.map((value) => Buffer.from(JSON.stringify(value))) },
      { weight: 2, arbitrary: spliced },
      { weight: 1, arbitrary: fc.uint8Array() },
      { weight: 1, arbitrary: fc.nat(20_000).map((depth) => Buffer.alloc(depth, "[")) },
    )
    .map((bytes) => Buffer.from(bytes.filter((byte) => byte !== 0x0a)));
}
