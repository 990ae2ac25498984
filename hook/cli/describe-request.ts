// Describes a parsed request in words, for `gpuslice check`.
import { formatBytes, formatPercent } from "../base/units.js";
import { isEmpty, type Request, type Settings } from "../policy/request/request.js";

/** One line for each setting. */
export function describeRequest(request: Request): string {
  if (isEmpty(request)) return "no request";
  const single = Object.entries(request.gpus ?? {});
  return [
    ...describeSettings(request, single.length > 0 ? "each GPU, unless named below" : "each GPU"),
    ...single.flatMap(([gpu, settings]) =>
      describeSettings(settings, gpu.replace(/^\d/, "GPU $&")),
    ),
  ].join("\n");
}

function describeSettings({ memory, compute, weight }: Settings, where: string): string[] {
  const size = memory && ("bytes" in memory ? formatBytes(memory.bytes) : `${memory.percent}%`);
  return [
    size && `memory   ${size} of ${where}`,
    compute && `compute  at most ${formatPercent(compute.percent)} of the time of ${where}`,
    weight && `weight   ${weight} on ${where}`,
  ].filter((line) => typeof line === "string");
}
