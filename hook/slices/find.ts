// Finds the slice that a user names on the command line.
import { SliceError } from "../base/errors.js";
import { escapeControls, quote } from "../base/text.js";
import type { Slice } from "../store/records.js";

/** These have sequential ids, which must not be matched by prefix: job 12 is not job 123. */
export const NUMBERING_ENGINES = ["slurm", "run"];

/**
 * Finds a slice by its name, its id, its key or the start of a container's id. Users without root
 * choose their own names, so those never hide another slice from anyone but themselves.
 */
export function findSlice(slices: readonly Slice[], reference: string): Slice {
  const named = slices.filter(({ id, name }) => id === reference || name === reference);
  const own = named.filter(({ uid }) => uid === process.geteuid?.());
  const exact = named.filter(({ uid }) => uid === undefined);
  const partial = slices.filter(
    ({ engine, id }) =>
      reference !== "" && !NUMBERING_ENGINES.includes(engine) && id.startsWith(reference),
  );
  const keyed = slices.filter(({ key }) => key === reference);
  const [found, ...others] =
    [own, exact, keyed, [...new Set([...named, ...partial])]].find(({ length }) => length > 0) ??
    [];
  if (!found) {
    const problem = `no slice is called ${quote(reference)}`;
    throw new SliceError("NOT_FOUND", problem, "`gpuslice ps` lists them");
  }
  if (others.length > 0) {
    const keys = [found, ...others].map(({ key, name }) => `${key} (${escapeControls(name)})`);
    const problem = `${quote(reference)} matches ${keys.length} slices`;
    throw new SliceError("BAD_USAGE", problem, `use one of ${keys.slice(0, 10).join(", ")}`);
  }
  return found;
}
