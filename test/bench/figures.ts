/** Figures that more than one benchmark takes. */
import { readdirSync, readFileSync } from "node:fs";

/** The value with this fraction of the others below it, with no interpolation. */
export function quantile(values: number[], fraction: number): number {
  return values.toSorted((a, b) => a - b)[Math.floor(fraction * values.length)] ?? NaN;
}

export const median = (values: number[]): number => quantile(values, 0.5);

/** The CPU time of a process and its running descendants, such as the agent's child for NVML. */
export function cpuMs(pid: number): number {
  const ofThread = (id: string): number => {
    const read = (name: string) => readFileSync(`/proc/${pid}/task/${id}/${name}`, "utf8");
    const children = read("children").split(" ").filter(Boolean).map(Number);
    return children.reduce((sum, child) => sum + cpuMs(child), parseInt(read("schedstat")) / 1e6);
  };
  return readdirSync(`/proc/${pid}/task`).reduce((sum, id) => sum + ofThread(id), 0);
}
