// Slurm's oci.conf, whose commands start the container of `srun --container`.
import { SliceError } from "../../base/errors.js";
import { readConf, type ReadText, valueOf } from "./conf.js";

/**
 * What `install` puts in front of the command: see oci-config/engines/slurm-oci.conf. Nodes that run
 * an earlier release may share the file, and they recognise only this form.
 */
export const PREAMBLE = /\[ ! -d \S+ \] \|\| \S+ slurm container .*?\|\| exit; /;

const START_COMMAND = /^([ \t]*RunTime(?:Run|Create)[ \t]*=[ \t]*)(?:"([^"]*)"|(\S+))/gim;

/** The file with `preamble`, which may be empty, in place of any that it had. */
export function withPreamble(text: string, preamble: string): string {
  return text.replace(START_COMMAND, (whole, key: string, quoted?: string, bare?: string) => {
    const command = quoted ?? bare ?? "";
    const own = command.replace(PREAMBLE, "");
    const wanted = takesBundle(own) ? preamble + own : own;
    return wanted === command ? whole : `${key}"${wanted}"`;
  });
}

function takesBundle(command: string): boolean {
  return /%b(?!\/)/.test(command);
}

/** "foreign" is a runtime that takes no OCI bundle, such as Enroot or Charliecloud. */
export type OciSetup = "absent" | "foreign" | "unprepared" | "ready";

export function readOciSetup(readText: ReadText, path: string): OciSetup {
  const lines = readConf(readText, path);
  const command = valueOf(lines, "runtimerun") ?? valueOf(lines, "runtimecreate");
  if (command === undefined) return "absent";
  if (!takesBundle(command)) return "foreign";
  if (/^(true|yes|up|1)$/i.test(valueOf(lines, "ignorefileconfigjson") ?? "")) return "foreign";
  return PREAMBLE.test(command) ? "ready" : "unprepared";
}

export const FOREIGN_NOTE =
  "the runtime in oci.conf takes no OCI bundle, so GPU limits are not enforced in its containers";

export function unprepared(path: string): SliceError {
  const problem = `${path} starts containers without the job's GPU limit`;
  return new SliceError("BAD_CONFIG", problem, "run `gpuslice install slurm` again, as root");
}

/** For a step that is about to start a container. Returns what its user should know. */
export function checkOciConf(readText: ReadText, path: string): string[] {
  const setup = readOciSetup(readText, path);
  if (setup === "unprepared") throw unprepared(path);
  return setup === "foreign" ? [FOREIGN_NOTE] : [];
}
