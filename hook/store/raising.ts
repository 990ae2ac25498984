// A raise that waits for swapping slices to make room. The record has the new limits, so that they
// count as reserved. The limits file keeps the old ones, so that no allocation within them fails.
import type { Grant } from "../policy/types.js";

export type Raising = Readonly<{
  /** The memory limits in force, in the order of the slice's `gpus`. */
  fromBytes: readonly (number | null)[];
  /** After this time the `update` is taken to be dead, and any transaction undoes the raise. */
  untilMs: number;
}>;

type Raisable = Readonly<{ gpus: readonly Grant[]; raising?: Raising | undefined }>;

export function withoutRaise<S extends Raisable>(slice: S): S {
  if (!slice.raising) return slice;
  const { fromBytes } = slice.raising;
  const gpus = slice.gpus.map((grant, at) => ({ ...grant, memoryBytes: fromBytes[at] ?? null }));
  return { ...slice, gpus, raising: undefined };
}
