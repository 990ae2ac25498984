// `srun --container`. Slurm runs the OCI runtime as the job's user, inside the task's slice, so no
// hook could mount anything. The runtime itself is asked to pass the slice on.
import { writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { readPreloadFile } from "../../container/attach.js";
import { PRELOAD_FILES, preloadList, SLICE_DIR } from "../../container/layout.js";
import { checkLoader } from "../../container/loader.js";
import { Rootfs } from "../../container/rootfs.js";
import { parsePairs } from "../../request/sources.js";
import { readOciConfig } from "../oci.js";
import { programOf } from "../prestart.js";

/** `directory` is Slurm's copy of the bundle for this task, not the user's own. */
export function addSliceToBundle(directory: string): void {
  const bundle = resolve(directory);
  const config = readOciConfig(bundle);
  process.chdir("/proc/self/fd"); // a Rootfs names its files by descriptor
  const rootfs = new Rootfs(resolve(bundle, config.root.path));
  checkLoader(rootfs, programOf({ config, environment: parsePairs(config.process?.env ?? []) }));

  const lists = PRELOAD_FILES.map((name) => {
    const source = join(bundle, name);
    writeFileSync(source, preloadList(readPreloadFile(rootfs, name)));
    return { source, destination: `/etc/${name}` };
  });
  const added = [{ source: SLICE_DIR, destination: SLICE_DIR }, ...lists].map((mount) => ({
    ...mount,
    type: "bind",
    options: ["rbind"],
  }));
  const mounts = [...(config.mounts ?? []), ...added];
  writeFileSync(join(bundle, "config.json"), JSON.stringify({ ...config, mounts }));
}
