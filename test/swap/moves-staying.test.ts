/** What cannot move safely stays on the simulated card, and is still shared. */
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import {
  type Client,
  CONTAINERS,
  CONTEXT_SET_UP_BYTES,
  describeWith,
  MiB,
  until,
} from "../support/index.js";
import {
  addBlock,
  expectToWait,
  HOUR_MS,
  LIMIT_BYTES,
  type SteeredSlice,
  suiteSlice,
} from "./moves-slice.js";

/** Each exports block 0, and returns the command that imports it. */
const EXPORTS: Record<string, (owner: Client, importer: Client) => Promise<string>> = {
  "CUDA IPC": async (owner) => {
    const { client, handle } = await owner.must("share 0");
    return `dup ${client} ${handle}`;
  },
  "a descriptor": (owner, importer) => exportDescriptor(owner, importer, ""),
  "a descriptor, by the older control": (owner, importer) =>
    exportDescriptor(owner, importer, "single"),
};

async function exportDescriptor(owner: Client, importer: Client, how: string): Promise<string> {
  const { fd } = await owner.must(`export 0 ${how}`);
  await importer.must(`listen box-${importer.hostPid}`);
  await owner.must(`send box-${importer.hostPid} ${fd}`);
  return `import ${(await importer.must("receive")).fd} ${how}`;
}

/** The owner has block 0, of 8 MiB and with that seed, and block 1, of 16 MiB. */
async function startOwnerAndImporter(slice: SteeredSlice) {
  const [owner, importer] = [await slice.program(), await slice.program()];
  const { seed } = await addBlock(owner, "8m");
  await addBlock(owner, "16m");
  return { owner, importer, seed };
}

/** Each side sees the other's change to block 0, which has had no step yet. */
async function expectShared(slice: SteeredSlice, owner: Client, importer: Client, seed: number) {
  await owner.must("step 0", "sync");
  await importer.must(`check 0 ${seed} 1`, "step 0", "sync");
  expect(await owner.ask(`check 0 ${seed} 2`)).toMatchObject({ status: 0, wrongWords: 0 });
  await slice.expectIntact(owner, 0, 1);
}

describeWith(CONTAINERS, "memory that must not move", () => {
  const theSlice = suiteSlice();

  test.each(Object.keys(EXPORTS))("stays once it is shared by %s", async (way) => {
    const slice = theSlice();
    const { owner, importer, seed } = await startOwnerAndImporter(slice);
    await importer.must(await EXPORTS[way](owner, importer));
    await slice.moveOut();
    await slice.expectLeftOnCard(owner, 8 * MiB);
    expect(slice.usage().gpus[0].unmovableBytes).toBe(2 * CONTEXT_SET_UP_BYTES + 8 * MiB);
    await slice.moveIn();
    await expectShared(slice, owner, importer, seed);
  });

  test.each(Object.keys(EXPORTS))("comes back before it is shared by %s", async (way) => {
    const slice = theSlice();
    const { owner, importer, seed } = await startOwnerAndImporter(slice);
    await slice.moveOut();
    const exported = EXPORTS[way](owner, importer);
    await until("its request", () => slice.usage().any.waiting);
    await expectToWait(exported, 50);
    await slice.moveIn();
    await importer.must(await exported);

    await slice.moveOut();
    await slice.expectLeftOnCard(owner, 8 * MiB);
    await slice.moveIn();
    await expectShared(slice, owner, importer, seed);
  });

  test.each(Object.keys(EXPORTS))("is shared by %s in the middle of its move", async (way) => {
    const slice = theSlice();
    const { owner, importer, seed } = await startOwnerAndImporter(slice);
    await slice.stallMove("out", owner, "copyToHost", 1); // the newest block goes first
    const exported = EXPORTS[way](owner, importer);
    await sleep(50);
    await slice.host.driver.heal();
    await until("its request", () => slice.usage().any.waiting);
    await slice.moveIn();
    await importer.must(await exported);
    await expectShared(slice, owner, importer, seed);
  });

  test("is not exported from host RAM, however long the room takes to come", async () => {
    const slice = theSlice();
    const { owner, importer, seed } = await startOwnerAndImporter(slice);
    await slice.moveOut();
    slice.runFromHostAfter(1);
    const exported = EXPORTS["CUDA IPC"](owner, importer);
    await until("its timeout", () => slice.usage().any.fromHost);
    await expectToWait(exported, 500);
    await slice.expectLeftOnCard(owner);
    slice.runFromHostAfter(HOUR_MS);
    await slice.moveIn();
    await importer.must(await exported);
    await expectShared(slice, owner, importer, seed);
  });

  test("stays when it is imported from outside the slice", async () => {
    const slice = theSlice();
    const [owner, importer] = [await slice.host.client(), await slice.program()];
    await owner.must("context 0 small");
    const { seed } = await addBlock(owner, "8m");
    await addBlock(owner, "2m");
    await importer.must(await EXPORTS["CUDA IPC"](owner, importer));
    await slice.moveOut();
    await slice.moveIn();
    await expectShared(slice, owner, importer, seed);
    await owner.end();
  });

  test.each([
    ["is mapped for the CPU", ["alloc 8m", "map 1 cpu"]],
    ["UVM has not mapped", ["alloc 8m heap"]],
  ])("stays if it %s", async (_, commands) => {
    const slice = theSlice();
    const client = await slice.program("16m");
    for (const command of commands) await client.must(command);
    await slice.moveOut();
    await slice.expectLeftOnCard(client, 8 * MiB);
    expect(slice.usage().gpus[0].unmovableBytes).toBe(CONTEXT_SET_UP_BYTES + 8 * MiB);
  });

  test("comes back before it is mapped for the CPU", async () => {
    const slice = theSlice();
    const client = await slice.program("8m", "16m");
    await slice.moveOut();
    const mapped = client.must("map 0 cpu");
    await until("its request", () => slice.usage().any.waiting);
    await slice.moveIn();
    await mapped;
    await slice.moveOut();
    await slice.expectLeftOnCard(client, 8 * MiB);
    await slice.moveIn();
    await slice.expectIntact(client, 0, 1);
  });

  test.each(["touch", "prefetch", "prefer-gpu", "prefer-nothing", "read-mostly"])(
    "stays in host RAM if it is managed, after %s",
    async (action) => {
      const slice = theSlice();
      const client = await slice.program();
      await client.must("alloc 64m managed", `manage 0 ${action}`, "manage 0 touch");
      await slice.moveOut();
      slice.allow(LIMIT_BYTES);
      await client.must(`manage 0 ${action}`, "manage 0 touch");
      expect((await slice.truth(client)).peakResidentBytes).toBe(0);
    },
  );
});
