import { closeSync, constants, openSync, writeSync } from "node:fs";
import pino, { type Logger } from "pino";
import { inertJson } from "./text.js";

const APPEND = constants.O_WRONLY | constants.O_APPEND | constants.O_CREAT | constants.O_NONBLOCK;

/**
 * The host's log, since runtimes drop what a hook prints. The file is opened for each line, so it
 * can be rotated at any time.
 */
export function openLog(logFile: string): Logger {
  const write = (line: string): void => {
    try {
      const fd = openSync(logFile, APPEND, 0o640);
      try {
        writeSync(fd, `${inertJson(line.trimEnd())}\n`);
      } finally {
        closeSync(fd);
      }
    } catch {
      // A log that cannot be written is no reason to stop a container.
    }
  };
  return pino(
    {
      base: { pid: process.pid },
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (level) => ({ level }) },
    },
    { write },
  );
}
