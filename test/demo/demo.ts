/** `npm run demo [-- SCENE...]`: containers share GPUs under runc, on a new stage for each scene. */
import type { Machine } from "../support/machine.js";
import { showLimits } from "./limits.js";
import { title } from "./narrator.js";
import { showPlacement } from "./placement.js";
import { showPriority } from "./priority.js";
import { realStageIfAny, simulatedStage, type Stage } from "./stage.js";
import { SMALL_CARD, showSwap } from "./swap.js";

const SCENES = new Map<string, () => Promise<void>>([
  ["limits", async () => play("Memory limits", await realStageIfAny(), showLimits)],
  ["placement", async () => play("Placement and waiting", await simulatedStage(2), showPlacement)],
  ["priority", async () => play("Priority", await simulatedStage(1), showPriority)],
  ["swap", async () => play("Swap", await simulatedStage([SMALL_CARD]), showSwap)],
]);

async function play<M extends Machine>(
  name: string,
  stage: Stage<M>,
  scene: (stage: Stage<M>) => Promise<void>,
): Promise<void> {
  const interrupt = (): void => void stage.machine.stop().finally(() => process.exit(130));
  process.once("SIGINT", interrupt);
  try {
    title(name, stage.isReal);
    await scene(stage);
  } finally {
    await stage.machine.stop();
    process.off("SIGINT", interrupt);
  }
}

const names = process.argv.length > 2 ? process.argv.slice(2) : [...SCENES.keys()];
const unknown = names.find((name) => !SCENES.has(name));
if (unknown !== undefined) {
  console.error(`There is no scene "${unknown}"; choose among ${[...SCENES.keys()].join(", ")}.`);
  process.exit(2);
}
console.log("runc and gpuslice are the real ones. Each scene says whether its GPU is.");
for (const name of names) await SCENES.get(name)?.();
