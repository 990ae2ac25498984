// Ends this process as quickly as it can, for a caller that is being waited for.
import { isKoffiLoaded } from "./koffi.js";
import { libcFunction } from "./libc.js";

const _exit = libcFunction<[number]>("void _exit(int)");

/**
 * Nothing is flushed, so all output must have been written synchronously. _exit(2) saves the 1.4 ms
 * of Node's own teardown, but loading koffi just for that would cost more.
 */
export function exitAtOnce(): never {
  if (isKoffiLoaded()) _exit(Number(process.exitCode ?? 0));
  process.exit();
}
