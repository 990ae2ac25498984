// Describes a parsed request in words, for `gpuslice check`.
import { escapeControls } from "../base/text.js";
import { formatBytes, formatPercent, formatSeconds } from "../base/units.js";
import { isEmpty, type Request, type Settings } from "../policy/request/request.js";

/** One line for each setting. */
export function describeRequest(request: Request): string {
  const user = request.user === undefined ? [] : [`user     ${escapeControls(request.user)}`];
  if (isEmpty(request)) return ["no request", ...user].join("\n");
  const single = Object.entries(request.gpus ?? {});
  return [
    ...describeSettings(request, single.length > 0 ? "each GPU, unless named below" : "each GPU"),
    ...single.flatMap(([gpu, settings]) =>
      describeSettings(settings, gpu.replace(/^\d/, "GPU $&")),
    ),
    ...describeSliceSettings(request),
    ...user,
  ].join("\n");
}

function describeSliceSettings({ select, wait, priority, swap }: Request): string[] {
  const gpus = select && ("count" in select ? `any ${select.count}` : select.devices.join(", "));
  const time =
    wait &&
    (wait.seconds === null ? "as long as it takes" : `up to ${formatSeconds(wait.seconds)}`);
  return [
    priority && `priority ${priority}`,
    swap !== undefined && `swap     ${swap ? "yes" : "no"}`,
    gpus && `gpus     ${gpus} of those that it is given`,
    time && `wait     ${wait.seconds === 0 ? "no" : time}`,
  ].filter((line) => typeof line === "string");
}

function describeSettings({ memory, compute, weight }: Settings, where: string): string[] {
  const size = memory && ("bytes" in memory ? formatBytes(memory.bytes) : `${memory.percent}%`);
  return [
    size && `memory   ${size} of ${where}`,
    compute && `compute  at most ${formatPercent(compute.percent)} of the time of ${where}`,
    weight && `weight   ${weight} on ${where}`,
  ].filter((line) => typeof line === "string");
}
