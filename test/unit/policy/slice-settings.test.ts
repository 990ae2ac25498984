import { expect, test } from "vitest";
import { parseConfig } from "../../../hook/policy/config.js";
import { needsSlice } from "../../../hook/policy/decide.js";
import { isEmpty, withoutSources } from "../../../hook/policy/request/request.js";
import { readRequest } from "../../../hook/policy/request/sources.js";

const read = (annotations, environment = {}, options = {}) =>
  withoutSources(readRequest(annotations, environment, options));
const one = (key, text) => read({ [`gpuslice.${key}`]: text });

test.each([
  ["gpus", "auto", { select: { count: 1 } }],
  ["gpus", ' "Auto:2"\r', { select: { count: 2 } }],
  ["gpus", `'"device=0, 2"'`, { select: { devices: ["0", "2"] } }],
  ["gpus", "device=GPU-0a1b", { select: { devices: ["GPU-0a1b"] } }],
  ["user", "Grace.H@example.org", { user: "Grace.H@example.org" }],
  ["wait", "10m", { wait: { seconds: 600 } }],
  ["wait", "1h30m", { wait: { seconds: 5400 } }],
  ["wait", "2 hours 15 min", { wait: { seconds: 8100 } }],
  ["wait", "True", { wait: { seconds: null } }],
  ["wait", "no", { wait: { seconds: 0 } }],
  ["swap", " True\r", { swap: true }],
  ["swap", "1", { swap: true }],
  ["swap", "no", { swap: false }],
])("%s=%j", (key, text, request) => expect(one(key, text)).toEqual(request));

test.each([
  ["gpus", "1", /a count or an index; write auto:1 for a count, or device=1 for an index/],
  ["gpus", "auto:0", /out of range/],
  ["gpus", "device=", /not a list of GPUs/],
  ["gpus", "0,1", /write auto, auto:N, device=LIST or all/],
  ["gpu", "auto", /did you mean gpuslice.gpus\?/],
  ["wait.0", "true", /unknown annotation/],
  ["user", "", /is empty/],
  ["user", "@lab", /not a user's name/],
  ["wait", "soon", /not a duration/],
  ["wait", "5ms", /not a duration/],
  ["wait", "30", /has no unit; write 30s/],
  ["wait", "9999999999w", /over 100 years/],
  ["swap", "32g", /takes no size; write true, and give the limit with gpuslice.memory/],
  ["swap", "maybe", /neither true nor false/],
  ["swap", "", /is empty/],
  ["swap.0", "true", /unknown annotation/],
])("%s=%j is refused", (key, text, message) => expect(() => one(key, text)).toThrow(message));

test("an annotation hides a variable, even a bad one", () => {
  const environment = { GPUSLICE_GPUS: "bad", GPUSLICE_WAIT: "5s" };
  expect(read({ "gpuslice.gpus": "auto" }, environment)).toEqual({
    select: { count: 1 },
    wait: { seconds: 5 },
  });
});

test("variables that only look like these settings are ignored", () => {
  const names = [
    "GPU",
    "GPUS_0",
    "WAIT_TIMEOUT",
    "WAITS",
    "USER",
    "USERS",
    "SWAP",
    "SWAPS",
    "SWAP_0",
  ];
  expect(read({}, Object.fromEntries(names.map((name) => [`GPUSLICE_${name}`, "x"])))).toEqual({});
});

test("a user comes from the annotation, or else from the configured variable, and is no request", () => {
  const userVariable = { source: "JUPYTERHUB_USER", text: "ada" };
  expect(read({}, {}, { userVariable })).toEqual({ user: "ada" });
  expect(read({ "gpuslice.user": "bob" }, {}, { userVariable })).toEqual({ user: "bob" });
  expect(isEmpty(read({ "gpuslice.user": "bob", "gpuslice.wait": "false" }))).toBe(true);
});

test("a setting for one GPU does not go with auto", () => {
  expect(() => read({ "gpuslice.gpus": "auto:2", "gpuslice.memory.1": "1g" })).toThrow(
    /gpuslice.memory.1 is for a single GPU/,
  );
});

test("a default choice of GPUs gives every GPU container a slice, and a default wait does not", () => {
  const withDefault = (settings) =>
    parseConfig("c.json", Buffer.from(JSON.stringify({ default: settings })));
  expect(
    [{ gpus: "auto" }, { wait: true }].map((each) => needsSlice({}, withDefault(each))),
  ).toEqual([true, false]);
  expect(() => withDefault({ gpus: 1 })).toThrow(
    /line 1: default.gpus="1" could be a count or an index/,
  );
});
