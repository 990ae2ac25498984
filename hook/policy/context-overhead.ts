// The GPU memory that the driver uses for each context and attributes to no process.
import { MIB } from "../base/units.js";

/** What driver 580 uses, and an upper bound. */
export const CONTEXT_OVERHEAD = { usualBytes: 8 * MIB, mostBytes: 16 * MIB } as const;
