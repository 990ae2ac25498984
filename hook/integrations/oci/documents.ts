// The two documents that a runtime gives a hook: the container's state, and its bundle's config.
import type { ValidateFunction } from "ajv";
import { readlinkSync } from "node:fs";
import { resolve } from "node:path";
import validateBundle from "schema:oci-bundle";
import validateState from "schema:oci-state";
import { messageOf, SliceError, tolerate } from "../../base/errors.js";
import type { Program } from "../../inject/loader.js";
import type { EtcVolume } from "../../inject/mount-points.js";
import { readBounded } from "../../linux/files.js";
import { type Pairs, parsePairs } from "../../policy/request/sources.js";
import { escapeControls } from "../../base/text.js";
import { MIB } from "../../base/units.js";

const MAX_DOCUMENT_BYTES = 128 * MIB;
const USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

// Runtimes written in Go give null for an empty list or map.
type Optional<T> = T | null | undefined;

export type OciState = Readonly<{
  id: string;
  pid?: number;
  bundle: string;
  annotations?: Optional<Pairs>;
}>;

export type OciDevice = Readonly<{ path: string; type?: string; major?: number; minor?: number }>;

export type OciConfig = Readonly<{
  root: { path: string };
  annotations?: Optional<Pairs>;
  process?: Optional<{ args?: Optional<string[]>; env?: Optional<string[]>; cwd?: string }>;
  mounts?: Optional<{ destination: string; source?: string }[]>;
  hooks?: unknown;
  linux?: Optional<{ mountLabel?: string; devices?: Optional<OciDevice[]> }>;
}>;

export function readOciState(): OciState {
  const state = readDocument(
    0,
    "the container's state on standard input",
    validateState,
  ) as OciState;
  // crun reports its working directory as the bundle, and in crun 1.8 that becomes "/" once it has
  // made devices for a user namespace. The container's first process is still in the real one.
  if (state.bundle !== "/" || !state.pid) return state;
  const bundle = tolerate(["ENOENT", "EACCES"], () => readlinkSync(`/proc/${state.pid}/cwd`));
  return { ...state, bundle: bundle ?? state.bundle };
}

export function readOciConfig(bundle: string): OciConfig {
  const path = `${bundle}/config.json`;
  return readDocument(path, escapeControls(path), validateBundle) as OciConfig;
}

export function environmentOf(config: OciConfig): Pairs {
  return parsePairs(config.process?.env ?? []);
}

export function programOf(config: OciConfig): Program {
  return {
    command: config.process?.args?.[0] ?? "",
    searchPath: environmentOf(config).PATH ?? USUAL_PATH,
    directory: config.process?.cwd ?? "/",
  };
}

export function etcVolumeOf({ mounts, hooks }: OciConfig): EtcVolume | undefined {
  const volume = mounts?.findLast(({ destination }) => resolve("/", destination) === "/etc");
  if (!volume) return undefined;
  const { createContainer, startContainer } = (hooks ?? {}) as Readonly<Record<string, unknown>>;
  const getsLdconfig = /ldconfig|ldcache/.test(JSON.stringify([createContainer, startContainer]));
  return { source: volume.source ?? "", getsLdconfig };
}

function readDocument(source: string | number, what: string, validate: ValidateFunction): unknown {
  try {
    const parsed: unknown = JSON.parse(readBounded(source, MAX_DOCUMENT_BYTES).toString());
    const violation = validate(parsed) ? undefined : validate.errors?.[0];
    if (violation) throw new Error(`${violation.instancePath || "it"} ${violation.message}`);
    return parsed;
  } catch (cause) {
    throw new SliceError(
      "BAD_DOCUMENT",
      `cannot read ${what}: ${escapeControls(messageOf(cause).slice(0, 200))}`,
      "the hook expects the JSON documents that an OCI runtime provides",
      { cause },
    );
  }
}
