// `srun --container`. Slurm runs the OCI runtime as the job's user, inside the task's slice, so no
// hook could mount anything. The runtime itself is asked to pass the slice on.
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { readPreloadFile } from "../../inject/preload-files.js";
import {
  NESTED_PRELOAD_NAME,
  PRELOAD_FILES,
  preloadEntries,
  SLICE_DIR,
} from "../../inject/layout.js";
import { checkLoader } from "../../inject/loader.js";
import { Rootfs } from "../../inject/rootfs.js";
import { writeByRename } from "../../linux/files.js";
import { environmentOf, programOf, readOciConfig } from "../oci/documents.js";

/** `directory` is Slurm's copy of the bundle for this task, not the user's own. */
export function addSliceToBundle(directory: string): void {
  // An oci.conf from an earlier release also calls this where SLICE_DIR is an empty mount point.
  if (!existsSync(`${SLICE_DIR}/limits`)) return;
  const bundle = resolve(directory);
  const config = readOciConfig(bundle);
  process.chdir("/proc/self/fd"); // a Rootfs names its files by descriptor
  const rootfs = new Rootfs(resolve(bundle, config.root.path));
  const environment = environmentOf(config);
  checkLoader(rootfs, programOf(config));

  const binds = [
    [SLICE_DIR, SLICE_DIR],
    ...PRELOAD_FILES.map((name) => [`${SLICE_DIR}/${NESTED_PRELOAD_NAME}`, `/etc/${name}`]),
  ];
  const mounts = [
    ...(config.mounts ?? []),
    ...binds.map(([source, destination]) => ({
      source,
      destination,
      type: "bind",
      options: ["rbind"],
    })),
  ];
  // The image's own list is now hidden. A merged file would keep Slurm from removing the bundle.
  const hidden = PRELOAD_FILES.flatMap((name) => preloadEntries(readPreloadFile(rootfs, name)));
  const preload = [environment.LD_PRELOAD ?? [], hidden].flat().join(":");
  const env = Object.entries({ ...environment, ...(preload && { LD_PRELOAD: preload }) }).map(
    (pair) => pair.join("="),
  );

  // By rename, since under Slurm 22.05 the directory is the user's but the file is not.
  writeByRename(
    join(bundle, "config.json"),
    JSON.stringify({ ...config, mounts, process: { ...config.process, env } }),
  );
}
