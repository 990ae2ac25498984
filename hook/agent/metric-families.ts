// Turns a table of metric names and readers into prom-client's counters and gauges.
import { Counter, Gauge, type Registry } from "prom-client";
import { escapeControls } from "../base/text.js";
import type { Slice } from "../store/records.js";

export type Labels = Readonly<Record<string, string>>;

/** A name that ends in _total makes a counter, any other a gauge. No value means no series. */
export type Family<Source> = readonly [
  name: string,
  help: string,
  read: (source: Source) => number | null | undefined,
];

export function sliceLabelsOf({ name, engine, key }: Slice): Labels {
  return { slice: escapeControls(name), engine, key };
}

export function add<Source extends { labels: Labels }>(
  registry: Registry,
  prefix: string,
  families: readonly Family<Source>[],
  sources: readonly Source[],
): void {
  if (!sources[0]) return;
  const labelNames = Object.keys(sources[0].labels);
  for (const [name, help, read] of families) {
    const options = { name: `gpuslice_${prefix}${name}`, help, labelNames, registers: [registry] };
    const metric = name.endsWith("_total") ? new Counter(options) : new Gauge(options);
    for (const source of sources) {
      const value = read(source);
      if (typeof value === "number") metric.inc(source.labels, value);
    }
  }
}
