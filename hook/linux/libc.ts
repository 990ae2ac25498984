// Calls functions of the C library through koffi.
import type { IKoffiLib, KoffiFunction } from "koffi";
import { getSystemErrorMap } from "node:util";
import { koffi } from "./koffi.js";

let libc: IKoffiLib | undefined;

/**
 * Declares a function of the C library that returns -1 on failure. The result throws as Node's
 * own calls do, with the name of errno in `code`. Nothing is loaded before the first call.
 */
// eslint-disable-next-line @typescript-eslint/no-unnecessary-type-parameters -- types the result
export function libcFunction<Args extends unknown[]>(
  prototype: string,
  name = /(\w+)\(/.exec(prototype)?.[1],
): (...args: Args) => number {
  let bound: KoffiFunction | undefined;
  return (...args) => {
    libc ??= koffi().load("libc.so.6");
    bound ??= libc.func(prototype);
    const result = Number(bound(...args));
    if (result !== -1) return result;
    const errno = koffi().errno();
    const [code, meaning] = getSystemErrorMap().get(-errno) ?? ["UNKNOWN", `error ${errno}`];
    throw Object.assign(new Error(`${code}: ${meaning}, ${name}`), { code });
  };
}
