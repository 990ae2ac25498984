// The agent's step for the guard: gives it the driver's figures, and logs and counts what it does.
import { messageOf } from "../base/errors.js";
import { openLog } from "../base/log.js";
import { quote } from "../base/text.js";
import { sameUnitFor } from "../base/units.js";
import type { DriverSession } from "../gpu/session.js";
import { isHostRoot } from "../linux/privileges.js";
import type { Config } from "../policy/config.js";
import { describeGpu } from "../policy/types.js";
import { type Action, Guard } from "./guard.js";
import type { LiveConfig } from "./live-config.js";
import type { Metrics } from "./metrics.js";

export type ReportFailure = (message: string) => void;

type GuardContext = Readonly<{
  driver: DriverSession;
  metrics: Metrics;
  report: ReportFailure;
  stop: AbortSignal;
}>;

/** Returns a step that reads the driver and gives its figures to the guard, if that is on. */
export function guardStep(
  live: LiveConfig,
  { driver, metrics, report, stop }: GuardContext,
): () => Promise<void> {
  let guarding: Readonly<{ config: Config; guard: Guard }> | undefined;
  return async () => {
    const config = live.current;
    const isOn = config.guard !== "off" && isHostRoot();
    const fail: ReportFailure = (text) => {
      if (isOn) metrics.countFailure();
      report(`the ${isOn ? "guard" : "agent"} ${text}`);
    };
    // A guard is kept if it can be, since it remembers whom it has already reported.
    const isCurrent =
      guarding?.config.guard === config.guard && guarding.config.logFile === config.logFile;
    if (!isCurrent)
      guarding = isOn ? { config, guard: createGuard(config, metrics, fail) } : undefined;
    try {
      const { readings, failures } = await driver.read();
      for (const failure of failures) fail(`cannot check ${failure}`);
      guarding?.guard.check(readings);
    } catch (error) {
      if (!stop.aborted) fail(`cannot check the GPUs: ${messageOf(error)}`);
    }
  };
}

function createGuard(config: Config, metrics: Metrics, fail: ReportFailure): Guard {
  const log = openLog(config.logFile);
  return new Guard(config, {
    onFailure: (gpu, error) => fail(`cannot check ${describeGpu(gpu)}: ${messageOf(error)}`),
    onAction: (action) => {
      const { slice, gpu, ...figures } = action;
      const { key, engine, id, name } = slice;
      const message = describeAction(action);
      metrics.countAction(action);
      log.warn({ key, engine, id, name, gpu: gpu.uuid, ...figures }, message);
      console.error(message);
    },
  });
}

function describeAction({ action, slice, gpu, limitBytes, heldBytes, offender }: Action): string {
  const size = sameUnitFor([heldBytes, limitBytes, offender.heldBytes, offender.chargedBytes]);
  return (
    `${action === "kill" ? "killed" : "would kill"} process ${offender.pid} ` +
    `${quote(offender.name)}: slice ${quote(slice.name)} holds ${size(heldBytes)} of ` +
    `GPU ${gpu.index}, over its limit of ${size(limitBytes)}; the process holds ` +
    `${size(offender.heldBytes)}, and the limiter charged it ${size(offender.chargedBytes)}`
  );
}
