import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { SliceError } from "../../../hook/base/errors.js";
import {
  requestFromOptions as fromOptions,
  withoutSources,
} from "../../../hook/policy/request/request.js";
import {
  type Pairs,
  parsePairs,
  readRequest as read,
} from "../../../hook/policy/request/sources.js";
import { escapeControls } from "../../../hook/base/text.js";
import { GIB, MIB } from "../../../hook/base/units.js";

const UUID = "GPU-0a1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9";
const readRequest = (...sources: Parameters<typeof read>) => withoutSources(read(...sources));
const requestFromOptions = (options) => withoutSources(fromOptions(options));
const one = (key: string, text: string) => readRequest({ [`gpuslice.${key}`]: text }, {});
const size = (bytes: number) => ({ memory: { bytes } });

describe("values", () => {
  test.each(["6g", "6G", "6GB", "6Gi", "6gib", "6144m", "6144MiB", " 6 GB ", "'6g'", '"6g"\r'])(
    "memory %j is 6 GiB",
    (text) => expect(one("memory", text)).toEqual(size(6 * GIB)),
  );

  test.each([
    ["memory", "2.5g", size(2560 * MIB)],
    ["memory", ".5g", size(512 * MIB)],
    ["memory", "1t", size(1024 * GIB)],
    ["memory", "2097152b", size(2 * MIB)],
    ["memory", "12.5 %", { memory: { percent: 12.5 } }],
    ["memory", "0.07", { memory: { percent: 7 } }],
    ["compute", "45", { compute: { percent: 45 } }],
    ["compute", "1%", { compute: { percent: 1 } }],
    ["compute", "0.29", { compute: { percent: 29 } }],
    ["compute", "100", { compute: { percent: 100 } }],
    ["weight", "10000", { weight: 10000 }],
    ["memory.01", "2g", { gpus: { 1: size(2 * GIB) } }],
    [`weight.${UUID.toUpperCase()}`, "5", { gpus: { [UUID]: { weight: 5 } } }],
    ["memory", `0=3g, ${UUID}=256m`, { gpus: { 0: size(3 * GIB), [UUID]: size(256 * MIB) } }],
  ])("%s=%s", (key, text, request) => expect(one(key, text)).toEqual(request));

  test.each([
    ["memory", "2048", /has no unit; write 2048m/],
    ["memory", "1", /has no unit/],
    ["memory", "8k", /reads as 8 KiB, too small/],
    ["memory", "2,5g", /decimal comma; write 2\.5g/],
    ["memory", "4,096m", /write 4096m or 4\.096m/],
    ["memory", "0=1,5g,1=2g", /decimal comma/],
    ["memory", "-4g", /is not a size/],
    ["memory", "0g", /is not a size/],
    ["memory", "1e3m", /is not a size/],
    ["memory", "unlimited", /is not a size/],
    ["memory", " ", /is empty/],
    ["memory", "101%", /over 100%/],
    ["memory", "99999999t", /too large/],
    ["memory", "0=1g,0=2g", /contradicts/],
    ["memory", "1g,1=2g", /not a list/],
    ["memory", "9".repeat(1e6), /too long/],
    ["memory.first", "1g", /names no GPU/],
    ["memory.", "1g", /names no GPU/],
    ["mem", "1g", /did you mean gpuslice\.memory\?/],
    ["wieght", "1", /did you mean gpuslice\.weight\?/],
    ["colour", "1", /the known ones are/],
    ["compute", "1.0", /write 1% or 100%/],
    ["compute", "0.5%", /out of range/],
    ["compute", "100.5", /out of range/],
    ["compute", "30g", /not a percentage/],
    ["weight", "low", /not a number/],
    ["weight", "1.5", /not a whole number/],
    ["weight", "0", /out of range/],
    ["weight", "10001", /out of range/],
  ])("case %#: %s is refused", (key, text, message) => {
    expect(() => one(key, text)).toThrow(message);
  });
});

describe("sources", () => {
  test.each<[Pairs, Pairs, object]>([
    [{ "org.example": "1" }, { HOME: "/", GPUSLICE_VERSION: "1" }, {}],
    [{}, { GPUSLICE_WEIGHT: "7", GPUSLICE_MEMORY_1: "1g" }, { weight: 7, gpus: { 1: size(GIB) } }],
    [{ "gpuslice.memory": "1g" }, { GPUSLICE_MEMORY: "bad", GPUSLICE_MEMORY_0: "9g" }, size(GIB)],
    [
      { "gpuslice.memory.1": "1g" },
      { GPUSLICE_MEMORY: "0=2g,1=9g" },
      { gpus: { 0: size(2 * GIB), 1: size(GIB) } },
    ],
    [{}, { GPUSLICE_MEMORY: "1g", CUDA_DEVICE_MEMORY_LIMIT: "9g" }, size(GIB)],
    [{}, { CUDA_DEVICE_MEMORY_LIMIT: String(GIB), CUDA_DEVICE_SM_LIMIT: "0" }, size(GIB)],
    [{}, { CUDA_DEVICE_MEMORY_LIMIT_2: "1024m" }, { gpus: { 2: size(GIB) } }],
    [{}, { CUDA_DEVICE_MEMORY_LIMIT: "0", CUDA_DEVICE_SM_LIMIT: "1" }, { compute: { percent: 1 } }],
    [{}, { NVIDIA_GPU_MEMORY_LIMIT: "1024" }, size(GIB)],
  ])("%j with %j", (annotations, environment, request) => {
    expect(readRequest(annotations, environment)).toEqual(request);
  });

  test.each(["gpuslice/memory", "gpuslice_memory", "GPUSlice.Memory", " gpuslice.memory"])(
    "the slip %j does not pass for no request",
    (key) => expect(() => readRequest({ [key]: "1g" }, {})).toThrow(/did you mean gpuslice.memory/),
  );

  test("nor does a misspelt variable", () => {
    expect(() => readRequest({}, { GPUSLICE_MEMROY: "1g" })).toThrow(/mean GPUSLICE_MEMORY/);
  });

  test("the last of two variables counts", () => {
    expect(parsePairs(["A=1", "A=2=3", "B"])).toEqual({ A: "2=3", B: "" });
  });

  test("there is a limit to the number of parts", () => {
    const many = Array.from({ length: 300 }, (_, gpu) => `gpuslice.weight.${gpu}=1`);
    expect(() => readRequest(parsePairs(many), {})).toThrow(/more than 256 parts/);
  });

  test("options read like annotations", () => {
    expect(requestFromOptions({ memory: ["1g", "1=2g"], weight: undefined })).toEqual({
      ...size(GIB),
      gpus: { 1: size(2 * GIB) },
    });
    expect(() => requestFromOptions({ memory: ["1g", "2g"] })).toThrow(/--memory="2g" contradicts/);
  });
});

describe("properties", () => {
  const fragments = [..."0159.,%=-gGmMiB '\n\x1b\u202e".split(""), "GPU-", "__proto__"];
  const text = fc.oneof(fc.string({ unit: fc.constantFrom(...fragments) }), fc.string());

  test("any value gives a limit, or a refusal with no control characters", () => {
    const key = fc.oneof(fc.constantFrom("memory", "compute", "weight", "memory.0"), text);
    const property = fc.property(key, text, (name, value) => {
      let request;
      try {
        request = one(name, value);
      } catch (error) {
        return error instanceof SliceError && escapeControls(error.message) === error.message;
      }
      return (
        /^\{.*:[1-9.\d]/.test(JSON.stringify(request)) && !/:0[,}]/.test(JSON.stringify(request))
      );
    });
    fc.assert(property, { seed: 1, numRuns: 5000 });
  });

  test("a size reads the same in any unit", () => {
    const property = fc.property(fc.integer({ min: 1, max: 1 << 20 }), (mib) => {
      for (const spelling of [`${mib}m`, `${mib * 1024}KiB`, `${mib / 1024}g`, `${mib * MIB}b`]) {
        expect(one("memory", spelling)).toEqual(size(mib * MIB));
      }
    });
    fc.assert(property, { seed: 1 });
  });
});
