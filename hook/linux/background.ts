// Starts a program that the caller neither waits for nor has as a child.
//
// The caller may be a hook whose runtime waits for its pipes to close, or about to execute a user's
// command. So a shell forks the program and exits, in a new session with no terminal and no pipe.
import { spawn, waitpid } from "./spawn.js";

/** The descriptor under which the program gets `passedFd`. */
export const PASSED_FD = 3;

/** At shutdown SIGTERM ends the sleep and not the shell, so the program still runs. */
const SCRIPT = '(trap : TERM; [ "$0" = 0 ] || sleep "$0"; exec nice "$@") &';
const ENVIRONMENT = ["PATH=/usr/bin:/bin:/run/current-system/sw/bin"];

/** Runs `command` at a low priority, after a delay. */
export function startInBackground(
  command: readonly string[],
  delaySeconds: number,
  passedFd: number,
): void {
  const { errno, pid } = spawn("/bin/sh", ["sh", "-c", SCRIPT, String(delaySeconds), ...command], {
    environment: ENVIRONMENT,
    pass: { fd: passedFd, as: PASSED_FD },
    inNewSession: true,
  });
  if (errno !== 0) throw new Error(`cannot start /bin/sh (errno ${errno})`);
  waitpid(pid, null, 0);
}
