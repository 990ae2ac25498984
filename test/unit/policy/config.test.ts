import fc from "fast-check";
import { expect, test } from "vitest";
import { DEFAULT_CONFIG, parseConfig } from "../../../hook/policy/config.js";
import { loadConfig } from "../../../hook/store/config-file.js";
import { SliceError } from "../../../hook/base/errors.js";
import { GIB } from "../../../hook/base/units.js";

const CLEAN = `{
  "stateDir": "/run/slices",
  "default": { "memory": "8g", "weight": 50 },
  "maximum": { "memory": "50%", "compute": 60 },
  "reservedMemory": "1g",
  "overcommit": { "memory": 1.5 },
  "readEnvironment": false
}
`;
const parse = (content: string | Buffer) => parseConfig("c.json", Buffer.from(content));

test.each([
  ["as it is", CLEAN],
  ["with a byte-order mark", `\ufeff${CLEAN}`],
  ["with CRLF", CLEAN.replaceAll("\n", "\r\n")],
  ["with comments", `// ours\n${CLEAN.replace('"1g",', '"1g", /* display */')}`],
  ["with trailing commas", CLEAN.replace("false", "false,").replace("1.5", "1.5,")],
  ["in UTF-16", Buffer.from(`\ufeff${CLEAN}`, "utf16le")],
  ["in big-endian UTF-16", Buffer.from(`\ufeff${CLEAN}`, "utf16le").swap16()],
])("settings read the same %s", (_, content) => {
  expect(parse(content)).toEqual({
    ...DEFAULT_CONFIG,
    stateDir: "/run/slices",
    default: {
      memory: { bytes: 8 * GIB },
      weight: 50,
      memorySource: "default.memory",
      weightSource: "default.weight",
    },
    maximum: {
      memory: { percent: 50 },
      compute: { percent: 60 },
      memorySource: "maximum.memory",
      computeSource: "maximum.compute",
    },
    reservedMemory: { bytes: GIB },
    overcommit: { memory: 1.5, compute: 1 },
    readEnvironment: false,
  });
});

test("UTF-16 with no byte-order mark gets a message that names the cause", () => {
  for (const bytes of [Buffer.from(CLEAN, "utf16le"), Buffer.from(CLEAN, "utf16le").swap16()]) {
    expect(() => parse(bytes)).toThrow(
      "line 1: found a NUL byte, as in UTF-16 without a byte-order mark; save the file as UTF-8",
    );
  }
});

test.each(["", "// nothing yet\n", "{}", '{"reservedMemory": 0}'])("%j is the default", (text) => {
  expect(parse(text)).toEqual(DEFAULT_CONFIG);
});

test.each([
  ['"stateDir"', '"statedir"', 'line 2: unknown key "statedir"; did you mean "stateDir"?'],
  ['"/run/slices"', '"slices"', 'line 2: stateDir is "slices"; it must be an absolute path'],
  ['"8g"', "8192", 'line 3: default.memory="8192" has no unit; write 8192m'],
  ['"weight"', '"shares"', 'line 3: unknown key "default.shares"; the keys here are memory,'],
  ['"weight": 50', '"compute": 70', "line 3: default.compute is above maximum.compute"],
  ["60", "true", "line 4: maximum.compute is true; it must be string or number"],
  ['"1g",', '"1g"', 'line 6: comma expected at ""overcommit""'],
  ['"1g"', '"0.5k"', "line 5: reservedMemory="],
  ["1.5", "0.5", "line 6: overcommit.memory is 0.5; it must be >= 1"],
  ['"readEnvironment"', '"default"', 'line 7: "default" is set twice'],
  ["false", '"no"', 'line 7: readEnvironment is "no"; it must be boolean'],
])("%s changed to %s is refused by line", (before, after, message) => {
  const text = CLEAN.replace(before, after);
  expect(() => parse(text)).toThrow(`c.json, ${message}`);
  expect(() => parse(`\ufeff${text.replaceAll("\n", "\r\n")}`)).toThrow(`c.json, ${message}`);
});

test.each(["null", "[]", "[".repeat(100_000)])("case %#: other JSON is refused", (text) => {
  expect(() => parse(text)).toThrow("c.json, line 1");
});

test("a file that is named must be there, and of a sane size", () => {
  expect(() => loadConfig("/nonexistent.json")).toThrow(/cannot read the configuration.*ENOENT/);
  expect(() => loadConfig("/dev/zero")).toThrow(/larger than 1 MiB/);
});

test("any damage gives settings or an error with a line", () => {
  const property = fc.property(fc.nat(CLEAN.length), fc.nat(9), fc.string(), (at, cut, text) => {
    try {
      return parse(CLEAN.slice(0, at) + text + CLEAN.slice(at + cut)).stateDir.startsWith("/");
    } catch (error) {
      return error instanceof SliceError && /^c\.json, line \d/.test(error.message);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});

test("the swap keys are read, each with its own default", () => {
  expect(parse('{"swap": {"hostMemory": "64g", "idleAfter": "10m"}}').swap).toEqual({
    hostMemory: { bytes: 64 * GIB },
    idleAfterMs: 600_000,
    timeoutMs: 30_000,
  });
  expect(parse('{"swap": {"timeout": "1m30s"}}').swap).toEqual({
    hostMemory: { percent: 50 },
    timeoutMs: 90_000,
  });
});

test.each([
  ['"swap": {"timeout": 30}', 'swap.timeout="30" has no unit; write 30s'],
  ['"swap": {"timeout": "0s"}', 'swap.timeout="0s" is out of range'],
  ['"swap": {"timeout": "60d"}', 'swap.timeout="60d" is out of range'],
  ['"swap": {"idleAfter": "never"}', 'swap.idleAfter="never" is not a duration'],
  ['"swap": {"hostMemory": "150%"}', 'swap.hostMemory="150%" is over 100%'],
  ['"swap": {"hostmemory": "1g"}', 'unknown key "swap.hostmemory"; did you mean "hostMemory"?'],
  ['"swap": true', "swap is true; it must be object"],
  ['"default": {"swap": true}, "overcommit": {"memory": 2}', "default.swap is set, and no slice"],
])("%s is refused", (text, message) => {
  expect(() => parse(`{\n${text}}`)).toThrow(`c.json, line 2: ${message}`);
});
