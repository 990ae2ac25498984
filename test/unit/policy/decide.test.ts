import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { DEFAULT_CONFIG } from "../../../hook/policy/config.js";
import { checkAdmission, checkSliceCount, MAX_SLICES } from "../../../hook/policy/admission.js";
import { decide, needsSlice } from "../../../hook/policy/decide.js";
import { changeGrants, planGrants } from "../../../hook/policy/grants.js";
import { planSchedule, WHOLE_PPM } from "../../../hook/policy/schedule.js";
import type { Gpu, Policy, Reservation } from "../../../hook/policy/types.js";
import { requestFromOptions as ask } from "../../../hook/policy/request/request.js";
import { GIB, MIB } from "../../../hook/base/units.js";

const USABLE = 81_079 * MIB;
const gpu = (index: number): Gpu => ({
  uuid: `GPU-0000000${index}-0000-0000-0000-000000000000`,
  index,
  totalBytes: 81_559 * MIB,
  usableBytes: USABLE,
});
const HOST = [0, 1, 2, 3].map(gpu);

type Options = Parameters<typeof ask>[0];
const policyWith = (changes: Partial<Policy> = {}): Policy => ({ ...DEFAULT_CONFIG, ...changes });
const slice = (options: Options, on = [0], changes?: Partial<Policy>, name = "t"): Reservation => ({
  name,
  gpus: planGrants(ask(options), on.map(gpu), policyWith(changes)),
});
const grant = (options: Options, changes?: Partial<Policy>) => slice(options, [0], changes).gpus[0];
const admit = (wanted: Reservation, others: Reservation[], changes?: Partial<Policy>) => {
  checkAdmission({ wanted: wanted.gpus, others, alternatives: HOST, policy: policyWith(changes) });
};

describe("the decision", () => {
  const gpus = HOST.map((each) => ({
    ...each,
    name: "H100",
    minor: 3 - each.index,
    isMig: each.index === 3,
  }));
  const inventory = { driverVersion: "580.1", nvmlPath: undefined, gpus, failures: [] };
  const DEFAULTS = { default: ask({ memory: "4g" }) };
  const decided = (kind, options, given, changes = {}, slices = []) =>
    decide(
      { kind, request: ask(options), gpus: given },
      { policy: policyWith(changes), inventory, slices },
    )?.gpus.map(({ index, memoryBytes }) => [index, memoryBytes]) ?? [];

  test("gives a slice to a request, and to any GPU container where the host has a default", () => {
    const node = { names: ["/dev/nvidia2"] };
    expect(decided("container", {}, node)).toEqual([]);
    expect(decided("container", { memory: "2g" }, node)).toEqual([[1, 2 * GIB]]);
    expect(decided("container", {}, node, DEFAULTS)).toEqual([[1, 4 * GIB]]);
    expect(decided("container", {}, { ...node, areUnused: true }, DEFAULTS)).toEqual([]);
    expect(() => decided("container", { memory: "2g" }, { names: [] })).toThrow(/has no GPU/);
  });

  test("applies no default to a GPU in MIG mode, and refuses a request for it", () => {
    expect(decided("container", {}, { names: ["2", "3"] }, DEFAULTS)).toEqual([[2, 4 * GIB]]);
    expect(() => decided("container", { memory: "2g" }, { names: ["3"] })).toThrow(/MIG mode/);
    expect(() => decided("command", {}, { names: ["3"] }, DEFAULTS)).toThrow(/MIG mode/);
  });

  test("gives a Slurm job no default, and suggests no other GPU to it", () => {
    expect(decided("job", { weight: "5" }, { names: ["0"] }, DEFAULTS)).toEqual([[0, null]]);
    const onFull = (kind) => () =>
      decided(kind, { memory: "2g" }, { names: ["0"] }, {}, [slice({ memory: "100%" })]);
    expect(onFull("command")).toThrow(/use a GPU that has room/);
    expect(onFull("job")).toThrow(/stop one of those slices(?!, or use)/);
  });
});

describe("grants", () => {
  test.each(["81079m", "81559m", "80g", "100%"])("%s is the whole usable card", (memory) => {
    expect(grant({ memory })?.memoryBytes).toBe(USABLE);
  });

  test("more than the card is refused", () => {
    expect(() => grant({ memory: "81g" })).toThrow(/81 GiB: GPU 0 .* has 79.17 GiB for slices/);
  });

  test("each setting works alone, and a cap of 100 is none", () => {
    const nothing = { memoryBytes: null, computePercent: null, weight: 100 };
    expect(grant({ compute: "30" })).toMatchObject({ ...nothing, computePercent: 30 });
    expect(grant({ weight: "3" })).toMatchObject({ ...nothing, weight: 3 });
    expect(grant({ compute: "100" })).toMatchObject(nothing);
  });

  test("GPUs are named as they are inside", () => {
    const { gpus } = slice({ memory: ["1g", `1=2g,${gpu(3).uuid}=3g`] }, [1, 2, 3]);
    expect(gpus.map(({ memoryBytes }) => memoryBytes)).toEqual([GIB, 2 * GIB, 3 * GIB]);
    expect(() => slice({ memory: "1=1g" }, [1])).toThrow(/names GPU 1, which the slice does not/);
    expect(() => slice({ memory: `0=1g,${gpu(0).uuid}=2g` })).toThrow(/are the same GPU/);
    expect(() => slice({ weight: "1" }, [...Array(17).keys()])).toThrow(/can span 16 GPUs/);
  });

  test("what is not asked for comes from the default, then from the maximum", () => {
    const policy = {
      default: ask({ memory: "4g" }),
      maximum: ask({ compute: "50", weight: "200" }),
    };
    expect(grant({}, policy)).toMatchObject({
      memoryBytes: 4 * GIB,
      computePercent: 50,
      weight: 100,
    });
    expect(grant({ memory: "9g" }, policy)?.memoryBytes).toBe(9 * GIB);
    expect(() => grant({ compute: "100" }, policy)).toThrow(
      /100% is over this host's maximum of 50%/,
    );
    expect(() => grant({ weight: "201" }, policy)).toThrow(/maximum\.weight/);
    expect(needsSlice({}, policyWith(policy))).toBe(true);
    expect(needsSlice({}, policyWith({ maximum: { weight: 5 } }))).toBe(false);
  });

  test("memory held back for the host is out of every share", () => {
    const policy = { reservedMemory: { bytes: 1079 * MIB } };
    expect(grant({ memory: "50%" }, policy)?.memoryBytes).toBe(40_000 * MIB);
    expect(() => grant({ memory: "80001m" }, policy)).toThrow(/has 80000 MiB for slices/);
  });

  test("a change keeps what it does not mention", () => {
    const { gpus } = slice({ memory: "4g", compute: "30", weight: "7" });
    expect(changeGrants(gpus, ask({ memory: "2g" }), ["compute"], policyWith())).toMatchObject([
      { memoryBytes: 2 * GIB, computePercent: null, weight: 7 },
    ]);
  });
});

describe("admission", () => {
  const others = [
    slice({ memory: "30g", compute: "70" }, [0], {}, "web\x1b[2J"),
    slice({ memory: "40g" }, [0, 1], {}, "train"),
    slice({ memory: "70g" }, [2]),
  ];

  test("a refusal says who holds what, and where there is room", () => {
    expect(() => admit(slice({ memory: "20g" }), others)).toThrow(
      `cannot reserve 20 GiB of memory on GPU 0 (${gpu(0).uuid}): 9.17 GiB of 79.17 GiB is free ` +
        "(train holds 40 GiB, web\\x1b[2J holds 30 GiB); request less or stop one of those slices, " +
        "or use a GPU that has room: GPU 1 (39.17 GiB and 100% free), GPU 3 (79.17 GiB and 100% free)",
    );
    expect(() => admit(slice({ compute: "31" }), others)).toThrow(/30% of 100% is free/);
  });

  test("overcommit widens the sum", () => {
    const policy = { overcommit: { memory: 1.5, compute: 2 } };
    expect(() => admit(slice({ memory: "48g", compute: "99" }), others, policy)).not.toThrow();
    expect(() => admit(slice({ memory: "49g" }), others, policy)).toThrow(/cannot reserve/);
  });

  test("a slice on an overfull GPU can shrink but not grow", () => {
    const held = slice({ memory: "20g" }).gpus;
    const resize = (memory: string) => () => {
      const wanted = slice({ memory }).gpus;
      checkAdmission({ wanted, held, others, alternatives: [], policy: policyWith() });
    };
    expect(resize("19g")).not.toThrow();
    expect(resize("21g")).toThrow(/cannot reserve/);
  });

  test("there is a limit to the number of slices", () => {
    const light = slice({ weight: "1" });
    expect(() => checkSliceCount(Array<Reservation>(MAX_SLICES).fill(light))).toThrow(
      /4096 slices/,
    );
  });

  test("shares that add up to 100% fit", () => {
    const property = fc.property(fc.integer({ min: 10, max: 990 }), (tenths) => {
      const share = (part: number) => slice({ memory: `${part / 10}%`, compute: `${part / 10}%` });
      expect(() => admit(share(tenths), [share(1000 - tenths)])).not.toThrow();
    });
    fc.assert(property, { seed: 1 });
  });
});

describe("schedule", () => {
  const starts = (...slices: Reservation[]) =>
    planSchedule(slices).map((own) => own.map(({ windowStartPpm }) => windowStartPpm / 1e4));
  const capped = (compute: string, on: number[]) => slice({ compute }, on);

  test("a slice's windows open together", () => {
    expect(starts(capped("30", [0]), capped("40", [0, 1]))).toEqual([[40], [0, 0]]);
    expect(starts(capped("50", [0, 1]), capped("50", [1, 2]), capped("50", [2]))).toEqual([
      [0, 0],
      [50, 50],
      [0],
    ]);
  });

  test("on an overcommitted GPU they wrap around", () => {
    expect(starts(...Array<Reservation>(3).fill(capped("60", [0])))).toEqual([[0], [60], [20]]);
  });

  test.each([
    [
      [100, 300],
      [2048, 6144],
    ],
    [
      [100, 800],
      [1024, 8192],
    ],
    [
      [1, 10_000],
      [1, 8192],
    ],
  ])("weights %j get quanta of %j us", (weights, quanta) => {
    const elsewhere = slice({ weight: "10000" }, [1]);
    const slices = [...weights.map((weight) => slice({ weight: String(weight) })), elsewhere];
    expect(planSchedule(slices).map(([own]) => own?.quantumUs)).toEqual([...quanta, 8192]);
  });

  test("exactly what fits is admitted, and its windows never overlap", () => {
    const request = fc.record({
      gib: fc.integer({ min: 1, max: 40 }),
      percent: fc.integer({ min: 1, max: 60 }),
      on: fc.subarray([0, 1, 2, 3], { minLength: 1 }),
    });
    const property = fc.property(fc.array(request, { maxLength: 30 }), (requests) => {
      const admitted: typeof requests = [];
      const slices: Reservation[] = [];
      for (const next of requests) {
        const sum = (index: number, key: "gib" | "percent") =>
          [...admitted, next].reduce(
            (all, each) => all + (each.on.includes(index) ? each[key] : 0),
            0,
          );
        const wanted = slice({ memory: `${next.gib}g`, compute: `${next.percent}%` }, next.on);
        if (next.on.some((index) => sum(index, "gib") > 79 || sum(index, "percent") > 100)) {
          expect(() => admit(wanted, slices)).toThrow(/cannot reserve/);
          continue;
        }
        admit(wanted, slices);
        admitted.push(next);
        slices.push(wanted);
      }
      const schedule = planSchedule(slices);
      for (const index of [0, 1, 2, 3]) {
        const windows = admitted.flatMap(({ on, percent }, at) => {
          const timing = schedule[at]?.[on.indexOf(index)];
          return timing ? [{ ...timing, percent }] : [];
        });
        let end = 0;
        for (const window of windows.sort((a, b) => a.windowStartPpm - b.windowStartPpm)) {
          expect(window.capPpm).toBe(window.percent * 1e4);
          expect(window.windowStartPpm).toBeGreaterThanOrEqual(end);
          end = window.windowStartPpm + window.capPpm;
        }
        expect(end).toBeLessThanOrEqual(WHOLE_PPM);
      }
    });
    fc.assert(property, { seed: 1, numRuns: 500 });
  });
});
