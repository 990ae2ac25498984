import { beforeAll, expect, test } from "vitest";
import { CONTAINERS, CONTEXT_BYTES, describeWith, GiB, suiteHost } from "../support/index.js";
import { HOSTILE_NAME, populate } from "../support/busy-host.js";
import { asNobody } from "../support/nobody.js";

describeWith(CONTAINERS, "the listings, without root", () => {
  const host = suiteHost();
  let clients;
  beforeAll(async () => {
    await host().driver.setMode(3, { mig: true });
    clients = await populate(host());
  });
  const run = (...args: string[]) => host().run([...asNobody(host()), ...args]);
  const text = (...args: string[]) => host().must([...asNobody(host()), ...args]);
  const json = async (...args: string[]) => JSON.parse(await text(...args, "--json"));

  test("gpus gives each card's capacity, reservations and use", async () => {
    const { usableBytes, uuid } = host().gpu(0);
    const gpus = await json("gpus");
    expect(gpus[0]).toMatchObject({
      ...{ uuid, sliceCount: 1, capacityBytes: usableBytes, reservedPercent: 50 },
      ...{ reservedBytes: 40 * GiB, freeBytes: usableBytes - 40 * GiB },
      usedBytes: usableBytes - (await host().driver.truth(0)).freeBytes,
      outside: [{ pid: clients.outsider.pid, name: "gpu-client" }],
      outsideBytes: 5 * GiB + CONTEXT_BYTES,
    });
    expect(gpus[3]).toMatchObject({ isMig: true, freeBytes: 0 });
    expect(await text("gpus")).toMatch(/^0 .* 1 +81079 MiB +40 GiB +40119 MiB .* 5638 MiB +50% /m);
  });

  test.each([
    [["--memory", "30g"], 0],
    [["--memory", "38g"], 1], // it would be admitted on 0, where an outsider holds 5 GiB
    [["--memory", "30g", "--compute", "60"], 1],
    [["--memory", "100%"], 2],
    [[], 2],
  ])("gpus --pick %j gives GPU %i", async (request, index) => {
    expect(await text("gpus", "--pick", ...request)).toBe(`${host().gpu(index).uuid}\n`);
  });

  test("gpus --pick prints no UUID when nothing fits", async () => {
    const refusal = { code: 1, stdout: "", stderr: expect.stringContaining("has 79.17 GiB") };
    expect(await run("gpus", "--pick", "--memory", "200g")).toMatchObject(refusal);
    expect((await run("gpus", "--memory", "8g")).code).toBe(2);
  });

  test("inspect shows a slice with its processes", async () => {
    const { hostPid, pid } = clients.trainer;
    const shown = await text("inspect", "trainer");
    expect(shown).toMatch(/memory limit +40 GiB \(from gpuslice\.memory\)\n/);
    expect(shown).toMatch(/compute cap +50% \(from gpuslice\.compute\)\n/);
    expect(shown).toMatch(/refused +1 \(last: 30 GiB\)/);
    expect(shown).toMatch(new RegExp(`${hostPid} +${pid} +31238 MiB .* compute +gpu-client`));
    expect((await json("inspect", "trainer")).gpus[0].processes).toMatchObject([{ hostPid }]);
  });

  test("top prints one picture to a pipe", async () => {
    const shown = await text("top");
    expect(shown).toMatch(/^ {2}trainer +#+\.+ +30\.5 \/ 40\.0 GiB .* \/ 50% +1 refused$/m);
    expect(shown).toContain(`5.5 GiB  gpu-client:${clients.outsider.pid}\n`);
    expect((await json("top")).slices.map(({ name }) => name)).toEqual(["trainer", HOSTILE_NAME]);
    expect((await run("top", "--interval", "soon")).code).toBe(2);
  });

  test("a hostile name is escaped in each", async () => {
    for (const args of [["top"], ["inspect", HOSTILE_NAME]]) {
      for (const shown of [await text(...args), await text(...args, "--json")]) {
        expect(shown).toContain("owned");
        expect(shown).toMatch(/^[\n -~]*$/);
      }
    }
  });
});
