// Reads the files that are embedded in the single executable.
import { getRawAsset } from "node:sea";

/**
 * A file that the executable carries: "native/NAME" for what `make -C native` builds,
 * "native/slurm/NAME" for sources that are compiled on site, "oci-config/PATH" for the fragments
 * and schemas. The bytes are part of the executable's image and must not be written to.
 */
export function readAsset(name: string): Buffer {
  return Buffer.from(getRawAsset(name) as ArrayBuffer);
}
