/** What the tests of placement, quotas and the queue share. */
import { type Container, type Host, until } from "../support/index.js";
import { ps } from "../support/slice-checks.js";

export const ALL = [0, 1, 2, 3];

/** The UUIDs of the GPUs that CUDA finds inside, in its order. */
export async function gpusInside(container: Container): Promise<string[]> {
  const client = await container.client();
  const { count = 0 } = await client.ask("device");
  const uuids: string[] = [];
  for (let index = 0; index < count; index++)
    uuids.push((await client.must(`device ${index}`)).uuid);
  await client.end();
  return uuids;
}

/** Only the host's own mount namespace changes. */
export async function useCgroupV2(host: Host): Promise<void> {
  await host.must(["sh", "-c", "umount -R /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup"]);
}

export function untilState(host: Host, name: string, state: string) {
  return until(`${name} to be ${state}`, async () =>
    (await ps(host)).find((slice) => slice.name === name && slice.state === state),
  );
}
