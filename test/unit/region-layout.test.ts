import { spawnSync } from "node:child_process";
import { expect, test } from "vitest";
import { FAULTS } from "../../hook/store/faults.js";
import * as region from "../../hook/store/region.js";
import { SWAP_PROBLEMS } from "../../hook/store/swap-usage.js";
import { describeWith, program, ROOT } from "../support/index.js";

const STRUCTS = {
  gs_limits: region.LIMITS,
  gs_gpu_limits: region.GPU_LIMITS,
  gs_usage: region.USAGE,
  gs_gpu_usage: region.GPU_USAGE,
  gs_slot: region.SLOT,
  gs_slot_gpu: region.SLOT_GPU,
  gs_share: region.SHARE,
  gs_swap_usage: region.SWAP_USAGE,
  gs_swap_totals: region.SWAP_TOTALS,
  gs_swap_slot: region.SWAP_SLOT,
  gs_swap_slot_gpu: region.SWAP_SLOT_GPU,
};
const snakeCase = (name: string) => name.replace(/[A-Z]/g, "_$&").toLowerCase();

describeWith([program("cc")], "the region's layout in TypeScript", () => {
  test("is the one in region.h and swap.h", () => {
    const { version, ...constants } = region.REGION;
    const claims = [
      `GS_REGION_VERSION == ${version}`,
      `GS_FAULT_CANNOT_PAUSE == ${FAULTS.findIndex((words) => words?.includes("pause"))}`,
      ...Object.entries(constants).map(([key, n]) => `GS_${snakeCase(key).toUpperCase()} == ${n}`),
      ...Object.entries(region.SWAP).map(
        ([key, n]) => `GS_SWAP_${snakeCase(key).toUpperCase()} == ${n}`,
      ),
      ...SWAP_PROBLEMS.map(
        (name, at) => `GS_SWAP_${name.replaceAll("-", "_").toUpperCase()} == ${at + 1}`,
      ),
      ...Object.entries(STRUCTS).flatMap(([struct, { size, ...fields }]) => [
        `sizeof(struct ${struct}) == ${size}`,
        ...Object.entries(fields).map(
          ([field, offset]) => `offsetof(struct ${struct}, ${snakeCase(field)}) == ${offset}`,
        ),
      ]),
    ];
    const input = claims.map((claim) => `_Static_assert(${claim}, "${claim}");`).join("\n");
    const flags = ["-fsyntax-only", `-I${ROOT}/native`, "-include", "shm/swap.h", "-xc", "-"];
    expect(spawnSync("cc", flags, { input, encoding: "utf8" })).toMatchObject({
      status: 0,
      stderr: "",
    });
  });
});
