import fc from "fast-check";
import { expect, test } from "vitest";
import {
  BURST,
  ConnectionLimits,
  MAX_CONNECTIONS_PER_USER,
  REQUESTS_PER_SECOND,
} from "../../../hook/agent/socket/limits.js";
import { SliceError } from "../../../hook/base/errors.js";
import { parseAgentRequest } from "../../../hook/policy/agent-request.js";
import { readRequest } from "../../../hook/policy/request/sources.js";
import { checkUsersSlice } from "../../../hook/slices/reserve.js";
import { brokenLines, createFor, SEED, updateOf } from "../../users/requests.js";

const parse = (value: unknown) => parseAgentRequest(Buffer.from(JSON.stringify(value)));

test("any line is a request with nothing foreign in it, or a refusal that is safe to print", () => {
  let accepted = 0;
  const check = (line: Buffer) => {
    let request;
    try {
      request = parseAgentRequest(line);
    } catch (error) {
      expect(error).toBeInstanceOf(SliceError);
      expect((error as Error).message).toMatch(/^\P{Cc}{1,600}$/u);
      return;
    }
    accepted++;
    expect(request.create?.container?.engine).not.toBe("slurm");
    expect(JSON.stringify(request)).not.toMatch(/"(__proto__|constructor|uid|cgroup|scope|kind)":/);
  };
  const lines = brokenLines(createFor(7), updateOf("0123abcd"));
  fc.assert(fc.property(lines, check), { seed: SEED, numRuns: 20_000 });
  expect(accepted).toBeGreaterThan(1000);
});

test.each([
  { memory: "1m", compute: "1%", weight: "1", gpus: "auto:16", wait: "true", user: "a@b.c" },
  { memory: "0.0001%", compute: "100", weight: "10000", gpus: "all", wait: "36500d" },
  { "memory.0": "1g", "weight.GPU-AAAAAAAA-1111-2222-3333-444444444444": "5", wait: "0.5s" },
  { memory: "0=1g,001=50%", gpus: "device=00,gpu-AB", wait: "false" },
])("what the annotations %j ask for passes unchanged", (settings) => {
  const annotations = Object.entries(settings).map(([key, text]) => [`gpuslice.${key}`, text]);
  const request = readRequest(Object.fromEntries(annotations), {});
  const create = { name: "", request, gpus: { names: [] } };
  expect(parse({ create })).toEqual({ create });
});

test("a user's connections are bounded in number and in rate, and nobody else's are affected", () => {
  const limits = new ConnectionLimits();
  const open = Array.from({ length: MAX_CONNECTIONS_PER_USER }, () => limits.admit("ann", 0));
  expect(() => limits.admit("ann", 0)).toThrow(/128 at a time/);
  open.forEach((close) => close());
  for (let made = open.length; made < BURST; made++) limits.admit("ann", 0)();
  limits.refresh(0, "");
  expect(() => limits.admit("ann", 0)).toThrow(/5 a second/);
  limits.admit("ben", 0);
  for (let made = 0; made < REQUESTS_PER_SECOND; made++) limits.admit("ann", 1000)();
  expect(() => limits.admit("ann", 1000)).toThrow(/5 a second/);
});

test("all of a user's subordinate uids share one bound", () => {
  const limits = new ConnectionLimits();
  limits.refresh(0, "ann:100000:65536\n\n# a comment\nben:165536:10\nann:300000:1\n");
  const users = [100000, 165535, 300000, 165536, 165546].map((uid) => limits.userOf(uid));
  expect(users.map((user) => users.indexOf(user))).toEqual([0, 0, 0, 3, 4]);
});

test("users' slices are bounded for each and for all, and root's are not counted", () => {
  const of = (uid, count) => Array.from({ length: count }, (_, at) => ({ uid, scope: `${at}` }));
  const add = (uid, slices) => () => checkUsersSlice({ uid, scope: "new" } as any, slices);
  expect(add(1, [...of(1, 255), ...of(undefined, 3000)])).not.toThrow();
  expect(add(1, of(1, 256))).toThrow(/a user can have 256 slices .* you have 256/);
  expect(add(2, of(1, 2047))).not.toThrow();
  expect(add(2, of(1, 2048))).toThrow(/all users together 2048/);
  expect(add(undefined, of(1, 2048))).not.toThrow();
});
