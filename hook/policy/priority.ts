// Which priority class a slice gets, and the highest that its user may have.
import { SliceError } from "../base/errors.js";
import { describeQuota, quotasOf } from "./quotas.js";
import { PRIORITIES, type Priority, type PrioritySetting } from "./request/slice-settings.js";
import type { Policy, Reservation, User } from "./types.js";

export type Requester = User &
  Readonly<{
    /** Neither root nor an engine that root runs. */
    isUnprivileged?: boolean | undefined;
    /** A Slurm job, which no quota refuses. */
    isJob?: boolean;
  }>;

/** One limit on the class. `whose` and `remedy` complete the refusal of a higher one. */
type Limit = Readonly<{ priority: Priority; source: string; whose: string; remedy: string }>;

/** Higher classes have higher ranks. */
export function rankOf(priority: Priority = "normal"): number {
  return PRIORITIES.indexOf(priority);
}

export function priorityOf({ gpus }: Pick<Reservation, "gpus">): Priority {
  return gpus[0]?.priority ?? "normal";
}

/** A class that was asked for is granted or refused. The default is lowered to what is allowed. */
export function grantPriority(
  asked: PrioritySetting,
  who: Requester,
  policy: Policy,
): PrioritySetting {
  const { priority, prioritySource } = asked.priority ? asked : policy.default;
  const [lowest] = limitsOn(who, policy).sort((a, b) => rankOf(a.priority) - rankOf(b.priority));
  if (!lowest || rankOf(priority) <= rankOf(lowest.priority))
    return priority ? { priority, prioritySource } : {};
  if (!asked.priority) return { priority: lowest.priority, prioritySource: lowest.source };
  throw new SliceError(
    lowest.source.startsWith("quotas") ? "OVER_QUOTA" : "OVER_CAPACITY",
    `priority ${priority} is above ${lowest.priority}, the highest that ${lowest.whose} allows`,
    `ask for ${lowest.priority}, or ${lowest.remedy}`,
  );
}

function limitsOn(who: Requester, policy: Policy): Limit[] {
  const limits = (who.isJob ? [] : quotasOf(who, [], policy)).flatMap(
    ({ key, quota: { priority } }): Limit[] => {
      const remedy = "ask the administrator to raise it";
      const source = `quotas.${key}.priority`;
      return priority ? [{ priority, source, whose: describeQuota(key, who), remedy }] : [];
    },
  );
  if (who.isUnprivileged && limits.length === 0) {
    const remedy = "use sudo, or ask the administrator for a quota with a higher priority";
    const whose = "this host, without root,";
    limits.push({ priority: "normal", source: "the highest without root", whose, remedy });
  }
  const { priority } = policy.maximum;
  if (priority) {
    const remedy = "ask the administrator to raise maximum.priority in gpuslice's configuration";
    limits.push({ priority, source: "maximum.priority", whose: "this host", remedy });
  }
  return limits;
}
