// What a request is, and how it is put together from annotations, variables and options.
import { SliceError } from "../../base/errors.js";
import { quote } from "../../base/text.js";
import { parseSliceSetting, type SliceSetting, type SliceSettings } from "./slice-settings.js";
import {
  badValue,
  type Memory,
  parseCompute,
  parseMemory,
  parseWeight,
  type Percent,
  unwrap,
} from "./values.js";

export type Setting = "memory" | "compute" | "weight";

/** The annotation, variable, option or configuration key that each value came from. */
export type Sources = Readonly<Partial<Record<`${Setting}Source`, string>>>;

export type Settings = Sources & Readonly<{ memory?: Memory; compute?: Percent; weight?: number }>;

/** Settings for every GPU, and under `gpus` for single ones, by index or UUID. */
export type Request = Settings &
  SliceSettings &
  Readonly<{ gpus?: Readonly<Record<string, Settings>> }>;

export const SETTINGS: readonly Setting[] = ["memory", "compute", "weight"];

export const SWAP_VARIABLE = "GPUSLICE_SWAP";

const MAX_STATEMENTS = 256;
const MAX_LIST_CHARS = 4096;

/** One annotation, variable or option, not yet parsed. */
export type Statement = Readonly<{
  source: string;
  setting: Setting;
  gpu?: string | undefined;
  text: string;
  /** Replaces the usual parser, for a variable that another tool defined. */
  parse?: (source: string, text: string) => Settings;
}>;

/** One annotation, variable or option of those in slice-settings.ts, not yet parsed. */
export type SliceStatement = Readonly<{ source: string; setting: SliceSetting; text: string }>;

/** Whether it is refused if it cannot swap. An image may set the variable, so that only prefers swap. */
export function demandsSwap({ swap, swapSource }: Request): boolean {
  return swap === true && swapSource !== SWAP_VARIABLE;
}

/** A user's name asks for nothing, and nor does a refusal to wait or to swap. */
export function isEmpty(request: Request): boolean {
  const { memory, compute, weight, gpus, select, wait, memorySource, computeSource } = request;
  const isWaiting = wait !== undefined && wait.seconds !== 0;
  const lifted = memorySource ?? computeSource; // a source with no value asks for no limit
  return (
    !isWaiting &&
    !demandsSwap(request) &&
    [memory, compute, weight, gpus, select, request.priority, lifted].every(
      (set) => set === undefined,
    )
  );
}

/** The first statement of each setting wins, and later ones are not parsed. */
export function withSliceSettings(
  request: Request,
  statements: readonly SliceStatement[],
): Request {
  const whole = statements
    .filter(
      (statement) => statement === statements.find(({ setting }) => setting === statement.setting),
    )
    .reduce<Request>(
      (all, { setting, source, text }) => ({ ...all, ...parseSliceSetting(setting, source, text) }),
      request,
    );
  if (!whole.gpus || !whole.select || "devices" in whole.select) return whole;
  const problem = `${sourcesOf({ gpus: whole.gpus }).join(", ")} is for a single GPU, and with ${whole.selectSource}=auto it is not known which GPUs there will be`;
  throw new SliceError("BAD_REQUEST", problem, "give one value for all GPUs, or name the GPUs");
}

/** The names of everything that the request was read from. */
export function sourcesOf(request: Request): string[] {
  const entries = [request, ...Object.values(request.gpus ?? {})].flatMap(Object.entries<unknown>);
  return [
    ...new Set(entries.filter(([key]) => key.endsWith("Source")).map(([, name]) => String(name))),
  ];
}

/** The values alone, as `check --json` prints them. */
export function withoutSources(request: Request): Request {
  const keep = (key: string, value: unknown): unknown =>
    key.endsWith("Source") ? undefined : value;
  return JSON.parse(JSON.stringify(request, keep)) as Request;
}

export function parseSetting(setting: Setting, source: string, text: string): Settings {
  if (setting === "memory") return { memory: parseMemory(source, text), memorySource: source };
  if (setting === "compute") return { compute: parseCompute(source, text), computeSource: source };
  return { weight: parseWeight(source, text), weightSource: source };
}

/** Reads the options --memory, --compute and --weight of a command. */
export function requestFromOptions(
  options: Partial<Record<Setting, string | string[] | undefined>>,
): Request {
  const statements = SETTINGS.flatMap((setting) =>
    [options[setting] ?? []]
      .flat()
      .map((text): Statement => ({ source: `--${setting}`, setting, text })),
  );
  return buildRequest([statements]);
}

/**
 * Each layer is one source, such as the annotations, and earlier layers win. A value for all GPUs
 * hides that setting in later layers before they are parsed, so a bad value in an image can be overridden.
 */
export function buildRequest(layers: readonly (readonly Statement[])[]): Request {
  if (layers.flat().length > MAX_STATEMENTS) {
    const problem = `the request has more than ${MAX_STATEMENTS} parts`;
    throw new SliceError("BAD_REQUEST", problem, "give one value per setting and GPU");
  }
  let common: Settings = {};
  const gpus: Record<string, Settings> = {};
  for (const layer of layers) {
    const isUnset = ({ setting, gpu }: Statement): boolean =>
      common[setting] === undefined && (gpu === undefined || gpus[gpu]?.[setting] === undefined);
    for (const statement of layer.filter(isUnset).flatMap(splitByGpu).filter(isUnset)) {
      const { source, setting, gpu, text, parse } = statement;
      const parsed = parse
        ? { ...parse(source, text), [`${setting}Source`]: source }
        : parseSetting(setting, source, text);
      const before = gpu === undefined ? common : gpus[gpu];
      if (before?.[setting] !== undefined && !agree(before, parsed, setting)) {
        throw badValue(source, text, `contradicts another ${setting} setting`, "give only one");
      }
      if (gpu === undefined) common = { ...common, ...parsed };
      else if (!isEmpty(parsed)) gpus[gpu] = { ...before, ...parsed };
    }
  }
  return Object.keys(gpus).length > 0 ? { ...common, gpus } : common;
}

export function agree(one: Settings, other: Settings, setting: Setting): boolean {
  return JSON.stringify(one[setting]) === JSON.stringify(other[setting]);
}

/** Turns "0=1g,1=512m" into a statement for each GPU. */
function splitByGpu(statement: Statement): Statement[] {
  const { source, gpu, text } = statement;
  if (gpu !== undefined) return [{ ...statement, gpu: gpuKey(source, gpu) }];
  if (!text.includes("=")) return [statement];

  const remedy = "write a list as 0=VALUE,1=VALUE";
  if (text.length > MAX_LIST_CHARS) throw badValue(source, text, "is too long", remedy);
  return unwrap(text)
    .split(/,(?=[^,]*=)/)
    .map((item) => {
      const [name = "", value, ...rest] = item.split("=");
      if (value === undefined || rest.length > 0) {
        throw badValue(source, text, "is not a list of GPUs", remedy);
      }
      return { ...statement, gpu: gpuKey(source, name.trim()), text: value };
    });
}

function gpuKey(source: string, name: string): string {
  if (/^\d{1,3}$/.test(name)) return String(Number(name));
  if (/^GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i.test(name)) {
    return `GPU-${name.slice(4).toLowerCase()}`;
  }
  throw new SliceError(
    "BAD_REQUEST",
    `${quote(name)} in ${source} names no GPU`,
    "use its index inside the container, or its whole UUID as `nvidia-smi -L` prints it",
  );
}
