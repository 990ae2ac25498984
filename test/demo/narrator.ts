/** What the demo's scenes print. */
import type { Machine } from "../support/machine.js";
import { GPUSLICE } from "../support/paths.js";

export function title(text: string, isReal: boolean): void {
  console.log(`\n== ${text} (${isReal ? "on this machine's GPU" : "SIMULATED GPU"})`);
}

export function step(text: string): void {
  console.log(`\n${text}:`);
}

export function say(name: string, text: string): void {
  console.log(`  ${name.padEnd(8)} ${text}`);
}

/** Runs gpuslice, and shows the command line and the output. */
export async function show(machine: Machine, args: string[], config?: string): Promise<void> {
  const output = await machine.must([GPUSLICE, ...(config ? ["--config", config] : []), ...args]);
  console.log(`\n$ gpuslice ${args.join(" ")}\n${output.trimEnd()}`.replace(/^(?=.)/gm, "  "));
}
