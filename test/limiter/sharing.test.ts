import { expect, test } from "vitest";
import {
  CONTAINERS,
  type Client,
  Container,
  GiB,
  OUT_OF_MEMORY,
  STATUS,
  describeWith,
} from "../support/index.js";
import { bareClient, gpuStatusOf, testSlice, useSeenBy } from "./slices.js";

/** Shares one of the exporter's blocks, and returns the importer's id for it. */
type Way = (exporter: Client, id: number, importer: Client) => Promise<number>;

const byHandle: Way = async (exporter, id, importer) => {
  const { client, handle } = await exporter.must(`share ${id}`);
  return (await importer.must(`dup ${client} ${handle}`)).id;
};

let mailboxes = 0;

async function passDescriptor(exporter: Client, id: number, importer: Client, form: string) {
  const mailbox = `mailbox-${mailboxes++}`;
  await importer.must(`listen ${mailbox}`);
  const { fd } = await exporter.must(`export ${id} ${form}`);
  await exporter.must(`send ${mailbox} ${fd}`, `close ${fd}`);
  return (await importer.must("receive")).fd;
}

const byDescriptor =
  (form: string): Way =>
  async (exporter, id, importer) => {
    const fd = await passDescriptor(exporter, id, importer, form);
    const imported = await importer.must(`import ${fd} ${form}`);
    await importer.must(`close ${fd}`);
    return imported.id;
  };

const WAYS = {
  "its handle": byHandle,
  "a descriptor": byDescriptor("batch"),
  "a descriptor, with the older controls": byDescriptor("single"),
};

/** A slice of 2 GiB, in which the owner's block 0 takes 1 GiB. */
async function sliceWithBlock() {
  const { host, container } = await testSlice({ memory: "2g" });
  const owner = await bareClient(container, "alloc 1g");
  const [first, second, watcher] = [
    await bareClient(container),
    await bareClient(container),
    await bareClient(container),
  ];
  const expectUse = async (bytes: number) => {
    expect({
      driver: (await host.driver.truth()).usedBytes,
      inside: await useSeenBy(watcher),
      outside: (await gpuStatusOf(container)).usedBytes,
    }).toEqual({ driver: bytes, inside: bytes, outside: bytes });
  };
  return { host, container, owner, first, second, watcher, expectUse };
}

for (const [name, share] of Object.entries(WAYS)) {
  describeWith(CONTAINERS, `memory shared by ${name}`, () => {
    test("is charged once, and an importer's free gives no credit", async () => {
      const { owner, first, second, watcher, expectUse } = await sliceWithBlock();
      await watcher.must("alloc 1g"); // importing needs no room
      const id = await share(owner, 0, first);
      await share(owner, 0, second);
      await expectUse(2 * GiB);
      await first.must(`free ${id}`);
      await second.kill();
      await expectUse(2 * GiB);
      await owner.must("free 0");
      await expectUse(GiB);
    });

    test.each(["frees it", "is killed"])("stays charged when its allocator %s", async (how) => {
      const { owner, first, second, watcher, expectUse } = await sliceWithBlock();
      const id = await share(owner, 0, first);
      await share(owner, 0, second);
      await (how === "frees it" ? owner.must("free 0") : owner.kill());
      await expectUse(GiB);
      expect((await watcher.ask("alloc 1500m")).status).toBe(OUT_OF_MEMORY);
      await first.must(`free ${id}`);
      await expectUse(GiB);
      await second.kill();
      await expectUse(0);
    });

    test("is still charged once when it is passed on", async () => {
      const { owner, first, second, expectUse } = await sliceWithBlock();
      const passed = await share(first, await share(owner, 0, first), second);
      await expectUse(GiB);
      await owner.kill();
      await expectUse(GiB);
      await first.kill();
      await expectUse(GiB);
      await second.must(`free ${passed}`);
      await expectUse(0);
    });

    test("stays charged to a process that shares it with itself", async () => {
      const { owner, expectUse } = await sliceWithBlock();
      const id = await share(owner, 0, owner);
      await expectUse(GiB);
      await owner.must("free 0");
      await expectUse(GiB);
      await owner.must(`free ${id}`);
      await expectUse(0);
    });

    test("stays charged when a new process takes its dead allocator's place", async () => {
      const { container, owner, first, expectUse } = await sliceWithBlock();
      await share(owner, 0, first);
      await owner.kill();
      await bareClient(container, "alloc 1g");
      await expectUse(2 * GiB);
    });

    test("costs nothing when it is host memory", async () => {
      const { owner, first, expectUse } = await sliceWithBlock();
      await share(owner, (await owner.must("alloc 4g host")).id, first);
      await owner.kill();
      await expectUse(0);
    });

    test("is not charged to another slice that imports it", async () => {
      const { host, container, owner } = await sliceWithBlock();
      const neighbour = await Container.start(host, { request: { memory: "512m" } });
      const importer = await bareClient(neighbour);
      await share(owner, 0, importer);
      expect(await useSeenBy(importer)).toBe(0);
      expect((await gpuStatusOf(container)).usedBytes).toBe(GiB);
    });
  });
}

describeWith(CONTAINERS, "an import", () => {
  test.each(["has freed it", "is dead"])("is charged when the exporter %s by then", async (how) => {
    const { owner, first, expectUse } = await sliceWithBlock();
    const fd = await passDescriptor(owner, 0, first, "batch");
    await (how === "is dead" ? owner.kill() : owner.must("free 0"));
    await first.must(`import ${fd}`, `close ${fd}`);
    await expectUse(GiB);
    await first.must("free 0");
    await expectUse(0);
  });

  test("that fails holds nothing", async () => {
    const { host, owner, first, expectUse } = await sliceWithBlock();
    await host.driver.inject("dup", { status: STATUS.generic });
    await expect(byHandle(owner, 0, first)).rejects.toThrow("status 999");
    await owner.must("free 0");
    await expectUse(0);
  });
});
