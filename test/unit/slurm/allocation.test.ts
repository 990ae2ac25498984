import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { DEFAULT_CONFIG } from "../../../hook/policy/config.js";
import { expandNames, readConf } from "../../../hook/integrations/slurm/conf.js";
import {
  describeNode,
  allocationsOf,
  locateShares,
} from "../../../hook/integrations/slurm/gres.js";
import { parseOptions, requestFor } from "../../../hook/integrations/slurm/request.js";
import { checkAdmission } from "../../../hook/policy/admission.js";
import { planGrants } from "../../../hook/policy/grants.js";
import { GIB, MIB } from "../../../hook/base/units.js";

const gpuAt = (minor, index) => ({
  ...{ uuid: `GPU-${minor}`, index, minor, name: "H100", isMig: false },
  ...{ totalBytes: 81_559 * MIB, usableBytes: 81_079 * MIB },
});
const inventoryOf = (...minors) => ({ gpus: minors.map(gpuAt), failures: [] });
function nodeOf(summary, gresConf) {
  const lines = readConf(() => gresConf, "/etc/slurm/gres.conf");
  return describeNode("n2", summary, lines);
}

test.each([
  ["n1", ["n1"]],
  ["a[08-10],b", ["a08", "a09", "a10", "b"]],
  ["/dev/nvidia[0,2-3]", ["/dev/nvidia0", "/dev/nvidia2", "/dev/nvidia3"]],
  ["r[1-2]n[9-10]", ["r1n9", "r1n10", "r2n9", "r2n10"]],
])("the names in %s", (list, names) => {
  expect(expandNames(list)).toEqual(names);
});

test("a file may have comments, continued lines, quotes, CRLF and includes", () => {
  const files = {
    "/etc/slurm/a.conf": 'NAME=gpu \\\r\n File = "/dev/a b" # Count=2\r\nInclude more/b.conf\r\n',
    "/etc/slurm/more/b.conf": "Name=shard",
  };
  expect(readConf((path) => files[path], "/etc/slurm/a.conf")).toEqual([
    { name: "gpu", file: "/dev/a b" },
    { name: "shard" },
  ]);
});

describe("shares", () => {
  const FILES = "Name=gpu File=/dev/nvidia[0-1]";
  const UNEVEN = "\nName=shard File=/dev/nvidia1 Count=12\nName=shard File=/dev/nvidia0 Count=4";
  const sharesOf = (gres, conf = FILES, summary = "gpu:a100:2(S:0-1),shard:a100:16(S:0-1)") =>
    locateShares(allocationsOf(gres), nodeOf(summary, conf), inventoryOf(1, 0))
      .map(({ slurmIndex, shards, outOf }) => `${shards}/${outOf} of ${slurmIndex}`)
      .join(", ");

  test.each([
    ["shard:2(0/8,2/8)", FILES, "2/8 of 1"],
    ["shard:a100:10(4/4,6/12)", FILES, "4/4 of 0, 6/12 of 1"],
    ["shard:2(IDX:1)", FILES, "2/8 of 1"],
    ["shard:2(IDX:1)", `${FILES} Type=a100${UNEVEN}`, "2/12 of 1"],
    ["shard:2(IDX:1)", `AutoDetect=nvml${UNEVEN}`, "2/4 of 1"],
    ["shard:2(IDX:1)", FILES + UNEVEN, "2/8 of 1"],
    ["shard:2(IDX:0)", `${FILES} Cores=0\nName=shard File=/dev/nvidia[0-1] Count=16`, "2/8 of 0"],
    ["nic:1(IDX:0),scratch(CNT:5),shard:1(1/8,0/8)", FILES, "1/8 of 0"],
    ["gpu:2(IDX:0-1)", FILES, "1/1 of 0, 1/1 of 1"],
    ["", FILES, ""],
  ])("%s (%#)", (gres, conf, shares) => {
    expect(sharesOf(gres, conf)).toBe(shares);
  });

  test("shards that do not divide go to the last GPUs", () => {
    const shares = [0, 1].map((place) => sharesOf(`shard:1(IDX:${place})`, FILES, "gpu:2,shard:7"));
    expect(shares).toEqual(["1/3 of 0", "1/4 of 1"]);
  });

  test.each(["shard(CNT:2)", "shard:2", "shard:2(IDX:5)", "shard:9(IDX:0)", "shard:3(1/8,1/8)"])(
    "%s is refused, and never means no limit",
    (gres) => expect(() => sharesOf(gres)).toThrow(/^cannot tell/),
  );
});

describe("Slurm's second GPU", () => {
  const SHARE = { slurmIndex: 1, shards: 1, outOf: 8 };
  const OTHERS = "NodeName=n[3-9] Name=gpu File=/dev/nvidia[6-7]\n";
  const locate = (conf, inventory) =>
    locateShares([SHARE], nodeOf("gpu:2,shard:16", conf), inventory)[0].gpu.minor;

  test.each([
    ["is the second File", "Name=gpu File=/dev/nvidia[0-1]", [1, 0], 1],
    ["of this node", `${OTHERS}NodeName=n[1-2] Name=gpu File=/dev/nvidia[2-3]`, [0, 1, 2, 3], 3],
    ["also if the other is hidden", "Name=gpu File=/dev/nvidia[0-1]", [1], 1],
    ["is NVML's second if detected", "AutoDetect=nvml", [1, 0], 0],
    ["among those listed", "AutoDetect=nvml\nName=gpu File=/dev/nvidia[1-2]", [0, 2, 1], 1],
    ["or the only one that is not hidden", "AutoDetect=nvml", [5], 5],
    [
      "unless the node turns detection off",
      "NodeName=n2 AutoDetect=off Name=gpu File=/dev/nvidia[0-1]\nAutoDetect=nvml",
      [1, 0],
      1,
    ],
  ])("%s", (_, conf, minors, minor) => {
    expect(locate(conf, inventoryOf(...minors))).toBe(minor);
  });

  test.each(["", "AutoDetect=nvml"])("is not guessed (%s)", (conf) => {
    expect(() => locate(conf, inventoryOf(0, 1, 2))).toThrow(/give each GPU a File/);
  });
});

describe("the request", () => {
  const gpu = gpuAt(0, 0);
  const grant = (shards, outOf, options = {}, config = DEFAULT_CONFIG) => {
    const request = requestFor(
      [{ gpu, slurmIndex: 0, shards, outOf }],
      parseOptions(options),
      config,
    );
    return planGrants(request, [gpu], config)[0];
  };

  test("of any jobs that Slurm puts on one GPU is admitted", () => {
    const jobs = fc.array(fc.integer({ min: 1, max: 10 }), { minLength: 1, maxLength: 10 });
    fc.assert(
      fc.property(jobs, fc.nat(2 * GIB - 1), (counts, bytes) => {
        const policy = { ...DEFAULT_CONFIG, reservedMemory: { bytes }, slurm: { compute: "cap" } };
        const outOf = counts.reduce((sum, count) => sum + count);
        const [last, ...before] = counts.map((shards) => grant(shards, outOf, {}, policy));
        const others = before.map((each) => ({ name: "job", gpus: [each] }));
        expect(() =>
          checkAdmission({ wanted: [last], others, alternatives: [], policy }),
        ).not.toThrow();
      }),
      { seed: 1 },
    );
  });

  test("has weights in the ratio of the shards, however many there are", () => {
    expect([grant(1, 8), grant(3, 8)].map(({ weight }) => weight)).toEqual([100, 300]);
    expect([grant(250, 1000), grant(750, 1000)].map(({ weight }) => weight)).toEqual([2500, 7500]);
  });

  test("keeps within the host's maximum weight", () => {
    const config = { ...DEFAULT_CONFIG, maximum: { weight: 116 } };
    for (let outOf = 2; outOf < 200; outOf++)
      expect(grant(outOf, outOf, {}, config).weight).toBe(116);
  });

  test("reads a percentage as one of the GPU", () => {
    expect(grant(2, 8, { memory: "25%" })).toEqual({
      ...grant(2, 8),
      memorySource: "--gpu-memory",
    });
    expect(() => grant(2, 8, { memory: "26%" })).toThrow(/--gpu-memory asks for/);
  });
});
