// Appends JSON lines to the host's log file.
import { closeSync, constants, openSync, writeSync } from "node:fs";
import type { Logger } from "pino";
// pino's Node build loads threads and streams, which would add a third to the time of a hook call.
import pino from "pino/browser.js";
import { escapeJsonControls } from "./text.js";

const APPEND = constants.O_WRONLY | constants.O_APPEND | constants.O_CREAT | constants.O_NONBLOCK;

/**
 * A file is needed because runtimes discard what a hook prints. It is opened for each line, so
 * it can be rotated at any time.
 */
export function openLog(logFile: string): Logger {
  const write = (entry: object): void => {
    try {
      const fd = openSync(logFile, APPEND, 0o640);
      try {
        writeSync(fd, `${escapeJsonControls(JSON.stringify({ ...entry, pid: process.pid }))}\n`);
      } finally {
        closeSync(fd);
      }
    } catch {
      // A log that cannot be written is no reason to stop a container.
    }
  };
  return pino({
    timestamp: pino.stdTimeFunctions.isoTime,
    browser: { write, serialize: true, formatters: { level: (level) => ({ level }) } },
    serializers: { err: (error: unknown) => (error instanceof Error ? error.stack : error) },
  });
}
