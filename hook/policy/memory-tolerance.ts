// The margin by which the driver's count of a slice's memory may exceed the slice's limit before
// the guard acts or the doctor reports a failure.
import { MIB } from "../base/units.js";

/** A driver may attribute a little memory to a process that its limiter never saw allocated. */
export const TOLERANCE_BYTES = 64 * MIB;
