// Compiles the SPANK plugin on the host. Slurm loads a plugin only if it was built against the
// headers of the same release, such as 24.11.
import { spawnSync } from "node:child_process";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import { SliceError } from "../base/errors.js";
import type { Host } from "./installer.js";

const MODULES = ["allocation", "apptainer", "helper", "namespace"];
const SOURCES = ["plugin", ...MODULES].map((name) => `${name}.c`);
const HEADERS = MODULES.map((name) => `${name}.h`);
/** -Bsymbolic keeps our functions from being mistaken for Slurm's of the same name. */
const FLAGS = ["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-fPIC", "-shared", "-Wl,-Bsymbolic"];
const DEADLINE_MS = 120_000;

export function buildPlugin(host: Host, includeDir: string | undefined): Buffer {
  const headers = findHeaders(includeDir);
  const directory = fs.mkdtempSync(join(tmpdir(), "gpuslice-slurm-"));
  try {
    for (const name of [...SOURCES, ...HEADERS]) {
      fs.writeFileSync(join(directory, name), host.asset(`native/slurm/${name}`));
    }
    compile(directory, [...FLAGS, `-I${headers}`, ...SOURCES, "-o", "plugin.so"]);
    const plugin = fs.readFileSync(join(directory, "plugin.so"));
    const [built, installed] = [releaseOfPlugin(plugin), installedRelease()];
    if (installed === undefined || built === installed) return plugin;
    throw new SliceError(
      "HOST_FAULT",
      `the headers in ${headers} are of Slurm ${built ?? "unknown"}, and this host runs ${installed}`,
      `install the headers of Slurm ${installed}, or name their directory with --include`,
    );
  } finally {
    fs.rmSync(directory, { recursive: true, force: true });
  }
}

/** A Slurm built from source has its headers in PREFIX/include, beside PREFIX/bin. */
function findHeaders(named: string | undefined): string {
  const beside = (process.env.PATH ?? "")
    .split(delimiter)
    .filter((directory) => fs.existsSync(join(directory, "sinfo")))
    .map((directory) => join(dirname(directory), "include"));
  const candidates =
    named === undefined ? [...beside, "/usr/local/include", "/usr/include"] : [named];
  const found = candidates.find((directory) => fs.existsSync(join(directory, "slurm/spank.h")));
  if (found !== undefined) return resolve(found);
  throw new SliceError(
    "NOT_FOUND",
    `found no slurm/spank.h in ${[...new Set(candidates)].join(", ")}`,
    "install Slurm's headers (libslurm-dev, slurm-devel), or name their directory with --include",
  );
}

function compile(cwd: string, args: readonly string[]): void {
  const compiler = process.env.CC || "cc";
  const result = spawnSync(compiler, args, { cwd, encoding: "utf8", timeout: DEADLINE_MS });
  if (result.status === 0) return;
  throw new SliceError(
    "HOST_FAULT",
    `cannot build the Slurm plugin with ${compiler}: ${result.error?.message ?? result.stderr.trim()}`,
    "it needs gcc or clang (or CC), the C library's headers, and Slurm 22.05 or later",
  );
}

export function releaseOfPlugin(plugin: Buffer): string | undefined {
  const hex = /gpuslice for Slurm (0x[\da-f]+)/i.exec(plugin.toString("latin1"))?.[1];
  if (hex === undefined) return undefined;
  return `${Number(hex) >> 16}.${String((Number(hex) >> 8) & 0xff).padStart(2, "0")}`;
}

/** Neither program loads plugins to answer, so this works even if ours is of another release. */
export function installedRelease(): string | undefined {
  for (const program of ["slurmd", "sinfo"]) {
    const { output } = spawnSync(program, ["-V"], { encoding: "utf8", timeout: DEADLINE_MS });
    const release = /^slurm\S* (\d+\.\d+)/m.exec(String((output as string[] | null)?.[1]))?.[1];
    if (release !== undefined) return release;
  }
  return undefined;
}
