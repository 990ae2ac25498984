import { describe, expect, test } from "vitest";
import { GIB } from "../../../hook/base/units.js";
import { parseOptions, priorityFor } from "../../../hook/integrations/slurm/request.js";
import { parseConfig } from "../../../hook/policy/config.js";
import { needsSlice } from "../../../hook/policy/decide.js";
import { keptFrom, withKept } from "../../../hook/policy/kept.js";
import { grantPriority, priorityOf } from "../../../hook/policy/priority.js";
import { withoutSources } from "../../../hook/policy/request/request.js";
import { readRequest } from "../../../hook/policy/request/sources.js";
import { card, cards, indexesOf, Model } from "./sharing-model.js";

const read = (annotations, environment = {}) =>
  withoutSources(readRequest(annotations, environment));
const configOf = (value) => parseConfig("c.json", Buffer.from(JSON.stringify(value, null, 1)));

describe("a request", () => {
  test.each([
    ["high", "high"],
    ["Low", "low"],
    [' "NORMAL"\r', "normal"],
  ])("for %j", (text, priority) => {
    expect(read({ "gpuslice.priority": text })).toEqual({ priority });
    expect(read({}, { GPUSLICE_PRIORITY: text })).toEqual({ priority });
  });

  test.each([
    ["priority", "1", /tools disagree on which end is high; write high, normal or low/],
    ["priority", "-5", /is a number/],
    ["priority", "urgent", /not a priority; write high, normal or low/],
    ["priority", "", /is empty/],
    ["priority.0", "high", /unknown annotation/],
    ["priorty", "high", /did you mean gpuslice.priority\?/],
  ])("of %s=%j is refused", (key, text, message) => {
    expect(() => read({ [`gpuslice.${key}`]: text })).toThrow(message);
  });

  test("needs a slice, as does a default", () => {
    expect(needsSlice({ priority: "normal" }, configOf({}))).toBe(true);
    expect(needsSlice({}, configOf({ default: { priority: "low" } }))).toBe(true);
    expect(needsSlice({}, configOf({ maximum: { priority: "normal" } }))).toBe(false);
  });
});

test.each([
  [{ default: { priority: 2 } }, /line 3: default.priority="2" is a number/],
  [{ default: { priority: "high" }, maximum: { priority: "low" } }, /above maximum.priority/],
  [{ quotas: { ada: { priority: "top" } } }, /line 4: quotas.ada.priority="top"/],
  [{ slurm: { qosPriority: { fast: "top" } } }, /line 4: slurm.qosPriority.fast="top"/],
])("the configuration %j is refused", (value, message) => {
  expect(() => configOf(value)).toThrow(message);
});

describe("the class that is granted", () => {
  const quotas = { ada: { priority: "High" }, "*": { slices: 9 }, "@guests": { priority: "low" } };
  const user = (name, more = {}) => ({ user: name, isUnprivileged: true, ...more });

  test.each([
    ["to root", "high", {}, {}, "high"],
    ["without root", "high", user("bob"), { quotas }, /above normal.*without root.*use sudo/],
    ["by a quota", "high", user("ada"), { quotas }, "high"],
    [
      "within a group's quota",
      "normal",
      user("ada", { groups: ["guests"] }),
      { quotas },
      /group "guests"/,
    ],
    [
      "within the maximum",
      "high",
      user("ada"),
      { quotas, maximum: { priority: "normal" } },
      /maximum.priority/,
    ],
    ["to a Slurm job", "high", { isJob: true, groups: ["guests"] }, { quotas }, "high"],
    ["by default", undefined, {}, { default: { priority: "low" } }, "low"],
    [
      "by a default that is too high",
      undefined,
      user("bob"),
      { default: { priority: "high" } },
      "normal",
    ],
    ["by a low quota", undefined, { groups: ["guests"] }, { quotas }, "low"],
    ["by a low maximum", undefined, {}, { maximum: { priority: "low" } }, "low"],
  ])("%s", (_, priority, who, config, outcome) => {
    const grant = () => grantPriority({ priority }, who, configOf(config)).priority;
    if (outcome instanceof RegExp) expect(grant).toThrow(outcome);
    else expect(grant()).toBe(outcome);
  });
});

describe("a Slurm job", () => {
  const slurm = { qosPriority: { Interactive: "high", scavenger: "low" } };
  const classOf = (qos, priority, more = {}) =>
    priorityFor(qos, parseOptions({ priority }), configOf({ slurm, ...more })).priority ?? "normal";

  test("has the class of its QOS, whatever the host's default", () => {
    const more = { default: { priority: "low" } };
    const names = ["interactive", "scavenger", "other", "constructor", undefined];
    expect(names.map((qos) => classOf(qos, undefined, more)).join(" ")).toBe(
      "high low normal normal normal",
    );
    expect(classOf("interactive", undefined, { maximum: { priority: "normal" } })).toBe("normal");
  });

  test("can lower it, but not raise it", () => {
    expect([classOf("interactive", "normal"), classOf(undefined, "low")]).toEqual([
      "normal",
      "low",
    ]);
    expect(() => classOf("scavenger", "normal")).toThrow(
      /can only lower the job's priority of low/,
    );
    expect(() => classOf(undefined, "high")).toThrow(/can only lower the job's priority of normal/);
  });
});

describe("placement", () => {
  const auto = (priority, more = {}) => ({ gpus: "auto", memory: "10g", priority, ...more });

  test("keeps high slices apart where it can, and packs the others beside them", () => {
    const model = new Model(cards(2));
    const placed = ["high", "low", "high", "high"].map((each) =>
      indexesOf(model.start(auto(each))),
    );
    expect(placed).toEqual([[0], [0], [1], [0]]);
  });

  test("does so before it keeps a slice's GPUs close together", () => {
    const near = (other) => ({
      distances: Object.fromEntries(
        [0, 1, 2].map((index) => [`GPU-${index}`, index === other ? 1 : 5]),
      ),
    });
    const model = new Model([card(0, 80, near(1)), card(1, 80, near(0)), card(2, 80, near())]);
    model.start(auto("high", { gpus: "device=0" }));
    expect(indexesOf(model.start(auto("high", { gpus: "auto:2" })))).toEqual([1, 2]);
  });

  test("shares a GPU rather than fail", () => {
    const model = new Model([card(0), card(1, 80, { unreservedBytes: 75 * GIB })]);
    model.start(auto("high"));
    expect(indexesOf(model.start(auto("high")))).toEqual([0]);
  });
});

test("the queue serves by class, and then by arrival", () => {
  const model = new Model(cards(1));
  const start = (priority, name) => model.start({ memory: "60g", wait: true, priority }, { name });
  let [running] = ["normal", "low", "normal", "high", "high"].map((each, at) =>
    start(each, `${at}`),
  );
  const served = [];
  while (([running] = model.end(running)).length > 0)
    served.push(`${running.name} ${priorityOf(running)}`);
  expect(served).toEqual(["3 high", "4 high", "2 normal", "1 low"]);
});

test("a lower class's earmark does not bind a high newcomer", () => {
  const model = new Model(cards(1));
  model.start({ memory: "50g" });
  model.start({ memory: "60g", wait: true });
  expect(model.start({ memory: "20g", wait: true }).state).toBe("waiting");
  expect(model.start({ memory: "20g", wait: true, priority: "high" }).state).toBe("active");
});

test("a kept priority replaces the container's own at its next start", () => {
  const kept = keptFrom(new Model(cards(2)).start({ priority: "high" }).gpus, ["priority"]);
  expect(
    withKept(readRequest({ "gpuslice.priority": "low", "gpuslice.weight": "50" }, {}), kept),
  ).toMatchObject({ priority: "high", prioritySource: "update --keep", weight: 50 });
});
