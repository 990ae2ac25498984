// Which groups' quotas each slice counts against. The lookup can be slow, so it is done before the
// state lock is taken. Its result is kept in the records, where the next holder of the lock finds it.
import { groupsOfUsers } from "../linux/users.js";
import type { Config } from "../policy/config.js";
import { groupsWithQuotas } from "../policy/quotas.js";
import { listSlices } from "../store/listing.js";
import type { Slice } from "../store/records.js";
import { inTransactionIfFree, type Transaction } from "./transaction.js";

export type Memberships = ReadonlyMap<string | undefined, readonly string[]>;

/** Of `user`, and of every user who has a slice. */
export function readMemberships(config: Config, user?: string): Memberships {
  const groups = groupsWithQuotas(config);
  if (groups.length === 0) return new Map();
  const users = [user, ...listSlices(config.stateDir).map((slice) => slice.user)];
  return groupsOfUsers(
    [...new Set(users)].filter((name) => name !== undefined),
    groups,
  );
}

/** The slices with their present groups, for a caller that does not take the state lock. */
export function listWithGroups(stateDir: string, memberships: Memberships): Slice[] {
  return listSlices(stateDir).map((slice) => withGroups(slice, memberships));
}

/** The same object if its groups are up to date. */
function withGroups(slice: Slice, memberships: Memberships): Slice {
  const groups = memberships.get(slice.user);
  return !groups || String(groups) === String(slice.groups ?? []) ? slice : { ...slice, groups };
}

export function storeGroups(transaction: Transaction, memberships: Memberships): void {
  for (const slice of transaction.slices) {
    const current = withGroups(slice, memberships);
    if (current !== slice) transaction.replace(current);
  }
}

/** If the lock is taken it is left to the next start or update, which do the same. */
export function refreshGroups(config: Config): void {
  const memberships = readMemberships(config);
  if (memberships.size > 0)
    inTransactionIfFree(config, (transaction) => storeGroups(transaction, memberships));
}
