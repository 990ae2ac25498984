// The filters of `gpuslice ps`. As in Docker, a slice has to match one value of each key given.
import { SliceError } from "../base/errors.js";
import { closest, quote } from "../base/text.js";
import { unwrap } from "../policy/request/values.js";
import { NUMBERING_ENGINES } from "../slices/find.js";
import type { Slice } from "../store/records.js";

type Test = (slice: Slice) => boolean;

const ENGINES = ["docker", "podman", "containerd", "oci", "slurm", "run"];
/** Docker calls an active container "running". */
const STATES = ["active", "running", "waiting", "suspended"];

function byState(value: string): Test {
  const wanted = oneOf("state", value, STATES).replace("running", "active");
  return ({ state }) => state === wanted;
}

const FILTERS = new Map<string, (value: string) => Test>([
  [
    "name",
    (value) => {
      const pattern = regularExpression(value);
      return ({ name }) => pattern.test(name) || pattern.test(`/${name}`); // as Docker stores a name
    },
  ],
  [
    "id",
    (value) =>
      ({ id, key, engine }) =>
        id === value ||
        key === value ||
        (!NUMBERING_ENGINES.includes(engine) && id.startsWith(value)),
  ],
  [
    "user",
    (value) =>
      ({ user = "" }) =>
        user === value,
  ],
  [
    "gpu",
    (value) => {
      if (!/^(\d+|GPU-[\da-f-]+)$/i.test(value)) {
        throw badFilter(
          `${quote(value)} names no GPU`,
          "give one index or UUID, and repeat --filter for more",
        );
      }
      const isNamed = ({ index, uuid }: Slice["gpus"][number]): boolean =>
        index === Number(value) || uuid.toLowerCase().startsWith(value.toLowerCase());
      return ({ state, gpus }) => state !== "waiting" && gpus.some(isNamed);
    },
  ],
  [
    "engine",
    (value) => {
      const wanted = oneOf("engine", value, ENGINES);
      return ({ engine }) => engine === wanted;
    },
  ],
  ["state", byState],
  [
    "swap",
    (value) => {
      const isWanted = oneOf("value for swap", value, ["true", "false"]) === "true";
      return ({ swap }) => (swap !== undefined) === isWanted;
    },
  ],
]);

export function parseFilters(filters: readonly string[]): Test {
  const tests = new Map<string, Test[]>();
  for (const filter of filters) {
    const [, typed, text = ""] = /^([^=]*)=(.*)$/s.exec(filter) ?? [];
    if (typed === undefined)
      throw badFilter(`${quote(filter)} has no value`, "write KEY=VALUE, such as user=alice");
    const key = typed
      .trim()
      .toLowerCase()
      .replace(/^status$/, "state");
    const value = unwrap(text);
    const test = FILTERS.get(key);
    if (!test) throw unknown("key", typed, [...FILTERS.keys()]);
    // An unset variable in a script must not select every slice.
    if (value === "" && key !== "user") throw badFilter(`${key} is empty`, "give it a value");
    tests.set(key, [...(tests.get(key) ?? []), test(value)]);
  }
  return (slice) => [...tests.values()].every((anyOf) => anyOf.some((test) => test(slice)));
}

function regularExpression(value: string): RegExp {
  try {
    return new RegExp(value);
  } catch {
    throw badFilter(`${quote(value)} is not a regular expression`, "write .* for any text");
  }
}

function oneOf(what: string, value: string, known: readonly string[]): string {
  if (known.includes(value.toLowerCase())) return value.toLowerCase();
  throw unknown(what, value, known);
}

function unknown(what: string, value: string, known: readonly string[]): SliceError {
  const meant = closest(value, known);
  return badFilter(
    `unknown ${what} ${quote(value)}`,
    meant ? `did you mean ${meant}?` : `use one of ${known.join(", ")}`,
  );
}

function badFilter(problem: string, remedy: string): SliceError {
  return new SliceError("BAD_USAGE", `--filter: ${problem}`, remedy);
}
