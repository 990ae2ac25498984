/** What a program may do in the middle of a move, which the simulated driver holds at one step. */
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import {
  type Call,
  CONTAINERS,
  CONTEXT_SET_UP_BYTES,
  describeWith,
  MiB,
  until,
} from "../support/index.js";
import { addBlock, CONTEXT_BUFFER_BYTES, LIMIT_BYTES, suiteSlice } from "./moves-slice.js";

/** Steps of the newest block's move: its copy, and the moment at which its handle names nothing. */
const MOMENTS: ["out" | "in", Call][] = [
  ["out", "pin"],
  ["out", "copy"],
  ["out", "free"],
  ["in", "free"],
  ["in", "copy"],
];

describeWith(CONTAINERS, "in the middle of a move", () => {
  const theSlice = suiteSlice();

  describe.each(MOMENTS)("%s, after its %s, a program", (direction, call) => {
    async function start() {
      const slice = theSlice();
      const client = await slice.program("8m", "16m");
      await slice.stallMove(direction, client, call);
      /** Gives the command time to reach the limiter. Then the move goes on, and all may come in. */
      async function during<T>(command: Promise<T>): Promise<T> {
        await sleep(50);
        await slice.host.driver.heal();
        await sleep(50);
        slice.allow(LIMIT_BYTES);
        return command;
      }
      return { slice, client, during };
    }

    test("can allocate", async () => {
      const { slice, client, during } = await start();
      await during(addBlock(client, "8m vmm"));
      await slice.moveOut();
      await slice.expectLeftOnCard(client);
      await slice.moveIn();
      await slice.expectIntact(client, 0, 1, 2);
    });

    test("can free the block that is moving, and use its addresses again", async () => {
      const { slice, client, during } = await start();
      await during(client.must("free 1"));
      await addBlock(client, "16m");
      await slice.moveOut();
      await slice.expectLeftOnCard(client);
      await until("its pages to go", () => slice.usage().hostBytes === 28 * MiB);
      await slice.moveIn();
      await slice.expectIntact(client, 0, 2);
      await slice.expectLeftOnCard(client, CONTEXT_BUFFER_BYTES + 24 * MiB);
    });

    test("can fork a child that uses the GPU", async () => {
      const { slice, client, during } = await start();
      const work = "context 0 small; alloc 4m; write 2 9; step 2; check 2";
      const child = await during(client.must(`fork ${work}`));
      await slice.moveOut();
      expect((await slice.host.driver.truth()).usedBytes).toBe(2 * CONTEXT_SET_UP_BYTES);
      await slice.moveIn();
      await slice.expectIntact(client, 0, 1);
      await slice.container.must(["kill", "-9", String(child.pid)]);
    });

    test("can make a second context, whose channels are paused too", async () => {
      const { slice, client, during } = await start();
      await during(client.must("context 0 small"));
      await addBlock(client, "4m");
      await client.must("step 2 1 300");
      await slice.moveOut();
      expect((await slice.truth(client)).pausedChannels).toBe(40);
      await slice.moveIn();
      await slice.expectIntact(client, 0, 1, 2);
    });

    test("can destroy its context, which leaves nothing of the limiter's", async () => {
      const { slice, client, during } = await start();
      await during(client.must("destroy 0", "free 0", "free 1"));
      await until("its pages to go", () => slice.usage().hostBytes === 0);
      expect(await slice.truth(client)).toMatchObject({
        usedBytes: 0,
        pinnedBytes: 0,
        channels: 0,
        addressRanges: 0,
        gpuFaults: 0,
      });
      await client.must("context 0 small");
      await addBlock(client, "4m");
      await slice.moveOut();
      await slice.moveIn();
      await slice.expectIntact(client, 2);
    });

    test.each(["exit", "be killed"])("can %s, and the others go on", async (how) => {
      const slice = theSlice();
      const [client, other] = [await slice.program("8m", "16m"), await slice.program("8m")];
      await slice.stallMove(direction, client, call);
      if (how === "exit") expect(await slice.exit(client)).toMatchObject({ code: 0, stderr: "" });
      else await slice.kill(client);
      await slice.moveIn();
      await slice.expectIntact(other, 0);
      expect(await slice.truth(client)).toMatchObject({ usedBytes: 0, pinnedBytes: 0 });
      expect(slice.usage().gpus[0]).toMatchObject({
        residentBytes: (await slice.host.driver.truth()).usedBytes,
        swappedBytes: 0,
      });
    });
  });

  test.each(["device", "client", "descriptor"])("a program can abandon its %s", async (what) => {
    const slice = theSlice();
    const client = await slice.program("8m", "16m");
    await slice.stallMove("out", client, "copy", 1);
    const abandoned = client.must(`abandon ${what}`);
    await sleep(50);
    await slice.host.driver.heal();
    await abandoned;
    await until("its memory to go", async () => (await slice.truth(client)).usedBytes === 0);
    await until("its pages to go", () => slice.usage().hostBytes === 0);
    expect(slice.usage().gpus[0]).toMatchObject({ residentBytes: 0, swappedBytes: 0 });
    slice.allow(LIMIT_BYTES);
    await client.must("context 0 small");
    await addBlock(client, "4m");
    await slice.moveOut();
    await slice.moveIn();
    expect(await client.ask("check 2")).toMatchObject({ status: 0, wrongWords: 0 });
  });
});
