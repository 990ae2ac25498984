// Users and groups, as the host's name service has them. That may be LDAP, and may not answer, so
// the lookups run in getent(1) with a deadline.
import { userInfo } from "node:os";
import { SliceError } from "../base/errors.js";
import { childProcess } from "./child-process.js";

const DEADLINE_MS = 10_000;
const NOT_FOUND = 2; // getent's status if a key is missing; it still prints the others

/** The name of the user who runs this process, or the uid if it has none. */
export function ownUserName(): string {
  try {
    return userInfo().username;
  } catch {
    return String(process.geteuid?.());
  }
}

/** Undefined if the uid has no account. It throws if the name service does not answer. */
export function accountNameOf(uid: number): string | undefined {
  return getent("passwd", [String(uid)])[0]?.split(":")[0];
}

/** The uid itself, if the name service has no name for it or does not answer. */
export function userNameOf(uid: number): string {
  try {
    return accountNameOf(uid) ?? String(uid);
  } catch {
    return String(uid);
  }
}

/** For each user, those of `groups` that are their primary group or one of the supplementary ones. */
export function groupsOfUsers(
  users: readonly string[],
  groups: readonly string[],
): Map<string, string[]> {
  const fieldsOf = (line: string): string[] => line.split(":");
  const gids = new Map(
    getent("group", groups)
      .map(fieldsOf)
      .map(([name, , gid]) => [name, gid]),
  );
  const primary = new Map(
    getent("passwd", users)
      .map(fieldsOf)
      .map(([name, , , gid]) => [name, gid]),
  );
  const known = users.filter((user) => primary.has(user));
  const supplementary = getent("initgroups", known); // "NAME GID GID...", in the order asked
  return new Map(
    users.map((user) => {
      const own = [
        primary.get(user),
        ...(supplementary[known.indexOf(user)]?.slice(user.length).split(/\s+/) ?? []),
      ];
      return [user, groups.filter((group) => gids.has(group) && own.includes(gids.get(group)))];
    }),
  );
}

function getent(database: string, keys: readonly string[]): string[] {
  if (keys.length === 0) return [];
  const { status, stdout, error } = childProcess().spawnSync("getent", ["--", database, ...keys], {
    encoding: "utf8",
    env: { PATH: `/usr/bin:/bin:${process.env.PATH ?? ""}` },
    maxBuffer: Infinity,
    timeout: DEADLINE_MS,
    killSignal: "SIGKILL",
  });
  if (status === 0 || status === NOT_FOUND) return stdout.split("\n").filter((line) => line !== "");
  const problem = `cannot look up users and groups (getent ${database}: ${error?.message ?? `status ${status}`})`;
  throw new SliceError(
    "HOST_FAULT",
    problem,
    `check that \`getent ${database} NAME\` answers within ${DEADLINE_MS / 1000} s`,
  );
}
