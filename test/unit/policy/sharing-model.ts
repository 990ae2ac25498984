/** A host as plain data, on which the pure policy admits, queues and releases slices. */
import { GIB } from "../../../hook/base/units.js";
import { DEFAULT_CONFIG } from "../../../hook/policy/config.js";
import { decide } from "../../../hook/policy/decide.js";
import { planQueue } from "../../../hook/policy/queue.js";
import { readRequest } from "../../../hook/policy/request/sources.js";

export const card = (index, gib = 80, changes = {}) => ({
  ...{ index, uuid: `GPU-${index}`, name: "card", minor: index, isMig: false },
  ...{ totalBytes: gib * GIB, usableBytes: gib * GIB, unreservedBytes: 0, utilizationPercent: 0 },
  ...changes,
});

export class Model {
  slices = [];
  nowMs = 0;
  driverVersion = "580";
  policy;
  private started = 0;

  constructor(
    readonly cards,
    policy = {},
  ) {
    this.policy = { ...DEFAULT_CONFIG, ...policy };
  }

  /** `settings` are annotations without their prefix. Returns the slice, or throws the refusal. */
  start(
    settings,
    {
      kind = "container",
      groups = [],
      names = ["all"],
      name = `s${this.started++}`,
      env = {},
      swapFacts = {},
    } = {},
  ) {
    const annotations = Object.entries(settings).map(([key, value]) => [
      `gpuslice.${key}`,
      `${value}`,
    ]);
    const request = readRequest(Object.fromEntries(annotations), env);
    const who = { user: request.user, groups };
    const decision = decide({ kind, request, ...who, gpus: { names }, swapFacts }, this.host());
    const slice = {
      name,
      key: name,
      ...who,
      state: decision.waiting ? "waiting" : "active",
      ...decision,
    };
    this.slices.push(slice);
    return slice;
  }

  host() {
    const inventory = {
      driverVersion: this.driverVersion,
      nvmlPath: undefined,
      gpus: this.cards,
      failures: [],
    };
    const { policy, slices, nowMs } = this;
    return {
      policy,
      inventory,
      slices,
      nowMs,
      hostRamBytes: () => 400 * GIB,
      candidates: this.cards.filter(({ isMig }) => !isMig),
    };
  }

  /** One pass of the agent. Returns the slices that it admitted. */
  serve() {
    const { admitted, head } = planQueue(this.host());
    for (const [slice, gpus] of admitted)
      Object.assign(slice, { state: "active", gpus, waiting: undefined });
    if (head) head.waiting.headSince ??= new Date(this.nowMs).toISOString();
    return [...admitted.keys()];
  }

  end(slice) {
    this.slices = this.slices.filter((each) => each !== slice);
    return this.serve();
  }

  get active() {
    return this.slices.filter(({ state }) => state === "active");
  }

  reservedOn(index, key = "memoryBytes") {
    return this.active
      .flatMap(({ gpus }) => gpus)
      .reduce((sum, gpu) => sum + (gpu.index === index ? (gpu[key] ?? 0) : 0), 0);
  }
}

export const indexesOf = ({ gpus }) => gpus.map(({ index }) => index);
export const cards = (count, gib = 80) =>
  Array.from({ length: count }, (_, index) => card(index, gib));
