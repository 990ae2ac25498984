// What a slice's processes see. native/shm/region.h describes the same directory.
import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { readAsset } from "../base/assets.js";

export const SLICE_DIR_NAME = ".gpuslice";
export const SLICE_DIR = `/etc/${SLICE_DIR_NAME}`;

/** In /etc. The second is read by the glibc of Nix. */
export const PRELOAD_FILES = ["ld.so.preload", "ld-nix.so.preload"] as const;

/** All that a slice mounts on in /etc. */
export const MOUNT_POINTS: readonly string[] = [SLICE_DIR_NAME, ...PRELOAD_FILES];

/** In the slice's directory: the limiter alone, for a container that is started inside the slice. */
export const NESTED_PRELOAD_NAME = "nested.preload";

/** The presence file's name in the slice's directory, where the limiter looks for it. */
export const PRESENCE_NAME = "census";

export const REAL_NVML_NAME = "libnvidia-ml-real.so";

const LIMITER_NAME = "libgpuslice.so";

/**
 * The loader puts the processor's name in place of $PLATFORM, so that a 32-bit program finds a
 * stub of its own word size and prints no loader error. ($LIB cannot do that: "lib" is 32-bit
 * in some distributions and 64-bit in others.) glibc gives some Intel processors platform names of their own.
 */
const PLATFORMS: Readonly<Record<string, readonly [string, ...string[]]>> =
  process.arch === "arm64"
    ? { "native/libgpuslice.so": ["aarch64"] }
    : {
        "native/libgpuslice.so": ["x86_64", "haswell", "xeon_phi"],
        "native/libgpuslice-32.so": ["i686", "i586", "i486", "i386"],
      };

/** The entry for a preload list. */
export function limiterEntry(sliceDir: string): string {
  return `${sliceDir}/lib/$PLATFORM/${LIMITER_NAME}`;
}

/** Each slice gets its own copy, so a new version of gpuslice disturbs none that runs. */
export function writeLimiter(sliceDir: string): void {
  for (const [asset, [name, ...aliases]] of Object.entries(PLATFORMS)) {
    mkdirSync(`${sliceDir}/lib/${name}`, { recursive: true, mode: 0o755 });
    writeFileSync(`${sliceDir}/lib/${name}/${LIMITER_NAME}`, readAsset(asset), { mode: 0o755 });
    for (const alias of aliases) symlinkSync(name, `${sliceDir}/lib/${alias}`);
  }
}

/** What a preload file lists, besides the limiter. */
export function preloadEntries(list: string): string[] {
  return list
    .replace(/#.*/g, "")
    .split(/[\s:\0]+/)
    .filter((entry) => entry !== "" && !entry.startsWith(`${SLICE_DIR}/`));
}

/** A preload file with the image's own entries, and the limiter last. */
export function preloadList(imageList: string): string {
  return [...preloadEntries(imageList), limiterEntry(SLICE_DIR), ""].join("\n");
}
