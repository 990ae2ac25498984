// Quotas: how much memory and how many slices a user or a group may have, over all GPUs.
import { SliceError } from "../base/errors.js";
import { escapeControls, quote } from "../base/text.js";
import { sameUnitFor } from "../base/units.js";
import { listHolders } from "./admission.js";
import { capacityBytes } from "./grants.js";
import {
  type Grant,
  isActive,
  type Policy,
  type Quota,
  type Reservation,
  type User,
} from "./types.js";

/** One quota that applies to a user, and the slices that count against it. */
export type QuotaUse = Readonly<{
  /** Its key in the configuration: the user's name, "*" or "@GROUP". */
  key: string;
  quota: Quota;
  holders: readonly Readonly<{ name: string; user: string | null; memoryBytes: number }>[];
  usedBytes: number;
}>;

/** The groups that have a quota, without the "@". */
export function groupsWithQuotas({ quotas = {} }: Policy): string[] {
  return Object.keys(quotas).flatMap((key) => (key.startsWith("@") ? key.slice(1) : []));
}

/** The user's own quota, which is "*" if they are not listed, and then those of their groups. */
export function quotasOf(
  { user, groups = [] }: User,
  slices: readonly Reservation[],
  policy: Policy,
): QuotaUse[] {
  const { quotas = {} } = policy;
  const useOf = (key: string, counts: (slice: Reservation) => boolean): QuotaUse[] => {
    const quota = Object.hasOwn(quotas, key) ? quotas[key] : undefined;
    if (!quota) return [];
    const holders = slices
      .filter((slice) => isActive(slice) && counts(slice))
      .map((slice) => ({
        name: slice.name,
        user: slice.user ?? null,
        memoryBytes: countedBytes(slice.gpus, policy),
      }))
      .sort((a, b) => b.memoryBytes - a.memoryBytes);
    return [
      { key, quota, holders, usedBytes: holders.reduce((sum, each) => sum + each.memoryBytes, 0) },
    ];
  };
  const ownKey = user !== undefined && Object.hasOwn(quotas, user) ? user : "*";
  return [
    ...useOf(ownKey, (slice) => slice.user === user),
    ...groups.flatMap((group) =>
      useOf(`@${group}`, (slice) => slice.groups?.includes(group) ?? false),
    ),
  ];
}

/**
 * The refusal, if `wanted` would pass one of the user's quotas. `held` is what a running slice has
 * now: it keeps its place in the count, and may always shrink.
 */
export function quotaRefusal(
  who: User,
  { wanted, held }: Readonly<{ wanted: readonly Grant[]; held?: readonly Grant[] }>,
  others: readonly Reservation[],
  policy: Policy,
): SliceError | undefined {
  const wantedBytes = countedBytes(wanted, policy);
  if (held && wantedBytes <= countedBytes(held, policy)) return undefined;
  for (const { key, quota, holders, usedBytes } of quotasOf(who, others, policy)) {
    const { memoryBytes = Infinity, slices = Infinity } = quota;
    const isTooLarge = usedBytes + wantedBytes > memoryBytes;
    if (!isTooLarge && (held || holders.length < slices)) continue;

    const size = sameUnitFor([wantedBytes, usedBytes, quota.memoryBytes ?? 0]);
    const users = listHolders(
      holders.map(({ name, memoryBytes: bytes }) => `${escapeControls(name)} holds ${size(bytes)}`),
    );
    const isUnlimited = wanted.some((grant) => grant.memoryBytes === null);
    const problem = isTooLarge
      ? `${size(wantedBytes)}${isUnlimited ? " (with no memory limit, a slice counts as its whole GPUs)" : ""} is more than ` +
        `${describeQuota(key, who)} has left: ${size(usedBytes)} of ${size(memoryBytes)} is in use${users}`
      : `${describeQuota(key, who)} allows ${slices} ${slices === 1 ? "slice" : "slices"} at a time${users}`;
    const remedies = [
      ...(isTooLarge ? [isUnlimited ? "set a memory limit" : "request less"] : []),
      ...(holders.length > 0 ? ["stop one of those slices"] : []),
      "ask the administrator to raise it",
    ];
    return new SliceError("OVER_QUOTA", problem, remedies.join(", or "));
  }
  return undefined;
}

export function describeQuota(key: string, { user }: User): string {
  if (key.startsWith("@")) return `the quota of group ${quote(key.slice(1))}`;
  return user === undefined
    ? "the quota of slices with no user"
    : `the quota of user ${quote(user)}`;
}

function countedBytes(grants: readonly Grant[], policy: Policy): number {
  return grants.reduce(
    (sum, grant) => sum + (grant.memoryBytes ?? capacityBytes(grant, policy)),
    0,
  );
}
