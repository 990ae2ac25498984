// `gpuslice quota`: shows the quotas that apply to a user, and the slices that use them.
import { toJson } from "../../base/text.js";
import { sameUnitFor } from "../../base/units.js";
import { isHostRoot } from "../../linux/privileges.js";
import { ownUserName } from "../../linux/users.js";
import type { Config } from "../../policy/config.js";
import { groupsWithQuotas, quotasOf } from "../../policy/quotas.js";
import { parseUser, type Priority } from "../../policy/request/slice-settings.js";
import { listWithGroups, readMemberships } from "../../slices/groups.js";
import { loadConfig } from "../../store/config-file.js";
import { type Command, JSON_OPTION } from "../command.js";
import { formatTable } from "../table.js";

const LISTED_SLICES = 10;

type QuotaStatus = Readonly<{
  /** The key in the configuration. */
  quota: string;
  /** Null for a group's quota, and for the slices that have no user. */
  user: string | null;
  usedBytes: number;
  limitBytes: number | null;
  sliceCount: number;
  sliceLimit: number | null;
  highestPriority: Priority | null;
  slices: readonly Readonly<{ name: string; user: string | null; memoryBytes: number }>[];
}>;

/** With no user, every quota that is configured or in use. */
function readQuotas(config: Config, only: string | undefined): QuotaStatus[] {
  const memberships = readMemberships(config, only);
  const slices = listWithGroups(config.stateDir, memberships);
  const listed = Object.keys(config.quotas ?? {}).filter((key) => !/^[@*]/.test(key));
  const users =
    only === undefined
      ? [...new Set([...listed, ...slices.map(({ user }) => user), undefined])]
      : [only];
  const groups = only === undefined ? groupsWithQuotas(config) : memberships.get(only);
  return users.flatMap((user, index) =>
    quotasOf({ user, groups: index === users.length - 1 ? groups : [] }, slices, config).map(
      ({ key, quota, holders, usedBytes }) => ({
        quota: key,
        user: key.startsWith("@") ? null : (user ?? null),
        usedBytes,
        limitBytes: quota.memoryBytes ?? null,
        sliceCount: holders.length,
        sliceLimit: quota.slices ?? null,
        highestPriority: quota.priority ?? null,
        slices: holders,
      }),
    ),
  );
}

function rowOf({
  quota,
  user,
  usedBytes,
  limitBytes,
  sliceCount,
  sliceLimit,
  highestPriority,
  slices,
}: QuotaStatus): string[] {
  const size = sameUnitFor([usedBytes, limitBytes ?? 0]);
  const holders = slices.map(({ name, memoryBytes }) => `${name} (${size(memoryBytes)})`);
  const unlisted = holders.splice(LISTED_SLICES).length;
  return [
    quota.startsWith("@") ? quota : (user ?? "(no user)"),
    quota,
    size(usedBytes) + (limitBytes === null ? "" : ` of ${size(limitBytes)}`),
    String(sliceCount) + (sliceLimit === null ? "" : ` of ${sliceLimit}`),
    highestPriority ?? "-",
    [...holders, ...(unlisted > 0 ? [`+${unlisted}`] : [])].join(", ") || "-",
  ];
}

const command: Command<{ user: string | undefined; json: boolean }> = {
  command: "quota [user]",
  describe: "Show quotas, and what is using them",
  builder: (yargs) =>
    yargs
      .positional("user", {
        type: "string",
        defaultDescription: "the caller, or for root everyone",
      })
      .option("json", JSON_OPTION),
  handler: (argv) => {
    const caller = isHostRoot() ? undefined : ownUserName();
    const user = argv.user === undefined ? caller : parseUser("USER", argv.user);
    const quotas = readQuotas(loadConfig(argv.config), user);
    if (argv.json) console.log(toJson(quotas));
    else if (quotas.length === 0) console.log("No quota applies.");
    else
      console.log(
        formatTable([
          ["USER", "QUOTA", "MEMORY", "SLICES", "PRIORITY", "USED BY"],
          ...quotas.map(rowOf),
        ]),
      );
  },
};
export default command;
