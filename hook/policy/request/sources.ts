// Finds a container's request among its annotations and its environment.
import { SliceError } from "../../base/errors.js";
import { closest, escapeControls, quote } from "../../base/text.js";
import { MIB } from "../../base/units.js";
import {
  buildRequest,
  type Request,
  SETTINGS,
  type SliceStatement,
  type Statement,
  SWAP_VARIABLE,
  withSliceSettings,
} from "./request.js";
import { readBoolean, SLICE_SETTINGS, type SliceSetting } from "./slice-settings.js";
import { parseCompute, parseMemory, unwrap } from "./values.js";

export type Pairs = Readonly<Record<string, string>>;

const MAX_KEY_CHARS = 80;

export type ReadOptions = Readonly<{
  /** Called only if one of another tool's variables is set. */
  hasGpu?: () => boolean;
  /** The variable that the configuration names as `userVariable`, if the container has it. */
  userVariable?: Readonly<{ source: string; text: string }> | undefined;
}>;

/**
 * Other tools' variables are often set in an image, and then reach containers with no GPU too, such
 * as the steps of its build. There they are ignored.
 */
export function readRequest(
  annotations: Pairs,
  environment: Pairs,
  { hasGpu = () => true, userVariable }: ReadOptions = {},
): Request {
  const variables = Object.entries(environment);
  const foreign = [variables.flatMap(fromHamiVariable), variables.flatMap(fromNvidiaVariable)];
  const limits = buildRequest([
    Object.entries(annotations).flatMap(fromAnnotation),
    variables.flatMap(fromOwnVariable),
    ...(foreign.flat().length > 0 && hasGpu() ? foreign : []),
  ]);
  // An image must not choose whom to bill, so there is no GPUSLICE_USER.
  return withSliceSettings(limits, [
    ...SLICE_SETTINGS.flatMap((setting) => lookUp(annotations, `gpuslice.${setting}`, setting)),
    ...lookUp(environment, "GPUSLICE_GPUS", "gpus"),
    ...lookUp(environment, "GPUSLICE_WAIT", "wait"),
    ...lookUp(environment, "GPUSLICE_PRIORITY", "priority"),
    // An image may have this variable for its own purposes, with any other value.
    ...lookUp(environment, SWAP_VARIABLE, "swap").filter(
      ({ text }) => readBoolean(text) !== undefined,
    ),
    ...(userVariable ? [{ ...userVariable, setting: "user" as const }] : []),
  ]);
}

/** The same under a host's configuration, which says what counts of the environment. */
export function readRequestOnHost(
  annotations: Pairs,
  environment: Pairs,
  host: Readonly<{ readEnvironment: boolean; userVariable?: string | undefined }>,
  hasGpu: () => boolean = () => true,
): Request {
  const { readEnvironment, userVariable: source = "" } = host;
  const text = Object.hasOwn(environment, source) ? environment[source] : undefined;
  const userVariable = source && text ? { source, text } : undefined;
  return readRequest(annotations, readEnvironment ? environment : {}, { hasGpu, userVariable });
}

function lookUp(pairs: Pairs, source: string, setting: SliceSetting): SliceStatement[] {
  const text = pairs[source];
  return text === undefined ? [] : [{ source, setting, text }];
}

/** Splits "NAME=value" entries. The last of a name wins, as it does in the runtimes. */
export function parsePairs(entries: readonly string[]): Pairs {
  return Object.fromEntries(
    entries.map((entry): [string, string] => {
      const at = entry.indexOf("=");
      return at < 0 ? [entry, ""] : [entry.slice(0, at), entry.slice(at + 1)];
    }),
  );
}

function fromAnnotation([key, text]: [string, string]): Statement[] {
  // Other separators and capitals are caught too: ignoring such a typo would mean no limit.
  const match = /^\s*gpuslice(?:$|[./_-]([^.]*)(?:\.(.*))?)/is.exec(key);
  if (!match) return [];
  const [, word = "", gpu] = match;
  const setting = SETTINGS.find((known) => known === word);
  if (setting && key.startsWith("gpuslice.")) return [{ source: nameOf(key), setting, gpu, text }];

  if (SLICE_SETTINGS.some((name) => key === `gpuslice.${name}`)) return [];

  const names = [...SETTINGS, ...SLICE_SETTINGS];
  const meant = closest(word, names);
  const known = names.map((name) => `gpuslice.${name}`).join(", ");
  const remedy = meant ? `did you mean gpuslice.${meant}?` : `the known ones are ${known}`;
  throw new SliceError("BAD_REQUEST", `unknown annotation ${quote(key)}`, remedy);
}

function fromOwnVariable([key, text]: [string, string]): Statement[] {
  const match = /^GPUSLICE_([^_]*)(?:_(.*))?$/s.exec(key);
  if (!match) return [];
  const [, word = "", gpu] = match;
  const setting = SETTINGS.find((known) => known.toUpperCase() === word);
  if (setting) return [{ source: nameOf(key), setting, gpu, text }];

  // Images may use the prefix for their own purposes, such as GPUSLICE_VERSION. Only typos of the
  // limits are refused: refusing GPUSLICE_GPU and the like would break images that set them.
  const meant = closest(word, SETTINGS);
  if (!meant) return [];
  const remedy = `did you mean GPUSLICE_${meant.toUpperCase()}?`;
  throw new SliceError("BAD_REQUEST", `unknown variable ${quote(key)}`, remedy);
}

/** To HAMi a bare size is in bytes, a bare share is a percentage, and 0 is no limit. */
function fromHamiVariable([key, text]: [string, string]): Statement[] {
  const match = /^CUDA_DEVICE_(MEMORY|SM)_LIMIT(?:_(\d+))?$/.exec(key);
  if (!match || /^0+[kmg]?$/i.test(unwrap(text))) return [];
  const isMemory = match[1] === "MEMORY";
  const parse: Statement["parse"] = (source, value) =>
    isMemory
      ? { memory: parseMemory(source, value, 1) }
      : { compute: parseCompute(source, value, true) };
  const setting = isMemory ? "memory" : "compute";
  return [{ source: nameOf(key), setting, gpu: match[2], text, parse }];
}

function fromNvidiaVariable([key, text]: [string, string]): Statement[] {
  if (key !== "NVIDIA_GPU_MEMORY_LIMIT") return [];
  const parse: Statement["parse"] = (source, value) => ({
    memory: parseMemory(source, value, MIB),
  });
  return [{ source: key, setting: "memory", text, parse }];
}

function nameOf(key: string): string {
  return escapeControls(key.slice(0, MAX_KEY_CHARS));
}
