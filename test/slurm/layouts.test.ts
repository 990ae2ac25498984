/** GPUs with different numbers of shards, listed in an order of the site's own. */
import { expect, test } from "vitest";
import { describeWith, H100, MiB } from "../support/index.js";
import { Cluster, needs, RELEASES } from "./cluster.js";

// By the driver's numbers these are GPUs 2 and 0.
const GRES_CONF = `
Name=gpu File=/dev/nvidia3 Cores=0-15
Name=gpu File=/dev/nvidia1 Cores=0-15
Name=shard File=/dev/nvidia1 Count=12
Name=shard File=/dev/nvidia3 Count=4
`;

const partOfCard = (part: number) => Math.floor((H100.usableBytes * part) / MiB) * MiB;

for (const { suite, release } of RELEASES) {
  describeWith(needs(suite), `Slurm ${release} with uneven shards`, () => {
    const canSpanGpus = release !== "22.05";
    const cluster = Cluster.forSuite(suite, {
      files: { "gres.conf": GRES_CONF },
      selection: canSpanGpus ? ["MULTIPLE_SHARING_GRES_PJ"] : [],
    });

    test("a shard is a part of the GPU that it is on", async () => {
      const seen = [];
      for (const shards of [10, 3, 2]) {
        const client = await cluster().client(`-w ${cluster().nodes[0]} --gres=shard:${shards}`);
        const { uuid } = await client.must("device");
        seen.push([uuid, (await client.must("context", "meminfo")).total]);
      }
      const [large, small] = [0, 2].map((index) => cluster().host.gpu(index).uuid);
      expect(seen).toEqual(
        expect.arrayContaining([
          [large, partOfCard(10 / 12)],
          [large, partOfCard(2 / 12)],
          [small, partOfCard(3 / 4)],
        ]),
      );
    });

    if (!canSpanGpus) return;
    test("a job's shards may lie on several GPUs", async () => {
      await cluster().client(`-w ${cluster().nodes[0]} --gres=shard:16`);
      const [{ gpus }] = await cluster().slices();
      expect(gpus).toMatchObject([
        { index: 0, limitBytes: H100.usableBytes, weight: 1200 },
        { index: 2, limitBytes: H100.usableBytes, weight: 400 },
      ]);
    });
  });
}
