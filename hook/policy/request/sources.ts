// Finds a container's request among its annotations and its environment.
import { SliceError } from "../../base/errors.js";
import { closest, escapeControls, quote } from "../../base/text.js";
import { MIB } from "../../base/units.js";
import { buildRequest, type Request, SETTINGS, type Statement } from "./request.js";
import { parseCompute, parseMemory, unwrap } from "./values.js";

export type Pairs = Readonly<Record<string, string>>;

const MAX_KEY_CHARS = 80;

/**
 * Other tools' variables are often set in an image, and then reach containers with no GPU too, such
 * as the steps of its build. There they are ignored. `hasGpu` is called only if there are any.
 */
export function readRequest(
  annotations: Pairs,
  environment: Pairs,
  hasGpu = (): boolean => true,
): Request {
  const variables = Object.entries(environment);
  const foreign = [variables.flatMap(fromHamiVariable), variables.flatMap(fromNvidiaVariable)];
  return buildRequest([
    Object.entries(annotations).flatMap(fromAnnotation),
    variables.flatMap(fromOwnVariable),
    ...(foreign.flat().length > 0 && hasGpu() ? foreign : []),
  ]);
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

  const meant = closest(word, SETTINGS);
  const known = SETTINGS.map((name) => `gpuslice.${name}`).join(", ");
  const remedy = meant ? `did you mean gpuslice.${meant}?` : `the known ones are ${known}`;
  throw new SliceError("BAD_REQUEST", `unknown annotation ${quote(key)}`, remedy);
}

function fromOwnVariable([key, text]: [string, string]): Statement[] {
  const match = /^GPUSLICE_([^_]*)(?:_(.*))?$/s.exec(key);
  if (!match) return [];
  const [, word = "", gpu] = match;
  const setting = SETTINGS.find((known) => known.toUpperCase() === word);
  if (setting) return [{ source: nameOf(key), setting, gpu, text }];

  // Images may use the prefix for their own purposes, such as GPUSLICE_VERSION.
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
