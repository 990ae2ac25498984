import { readFileSync } from "node:fs";
import { changesOf } from "../../../hook/install/installer.js";

export const PREFIX = "/opt/slice";
export const wrapperOf = (engine) => `${PREFIX}/${engine}/gpuslice-runtime`;

/** A host whose files are the keys of `files`. `run` plans with an installer, and applies the plan. */
export function fakeHost(files = {}, programs = ["runc", "crun"]) {
  const host = {
    prefix: PREFIX,
    config: undefined,
    executable: () => ({ path: "/usr/bin/gpuslice", changes: [] }),
    asset: (name) =>
      name.startsWith("native/")
        ? Buffer.from("program")
        : readFileSync(new URL(`../../../${name}`, import.meta.url)),
    readText: (path) => files[path],
    list: (directory) => {
      const inside = Object.keys(files).filter((path) => path.startsWith(`${directory}/`));
      return [
        ...new Set(inside.map((path) => path.slice(directory.length + 1).split("/")[0])),
      ].sort();
    },
    hasProgram: (program) => programs.includes(program),
    daemons: () => [],
  };
  const run = (step, options = {}) => {
    const plan = step(host, options);
    const changes = changesOf(plan);
    for (const { path, content } of changes) files[path] = content;
    return { changes, notes: plan.filter((each) => typeof each === "string") };
  };
  return { files, run, settingsOf: (engine) => files[`${wrapperOf(engine)}.conf`] };
}
