/** Configures a host, lists its slices, and checks limits, refusals and leftovers. */
import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { expect } from "vitest";
import { GPU_LIMITS, LIMITS } from "../../hook/store/region.js";
import type { SliceStatus } from "../../hook/slices/status.js";
import type { Client, ContainerOptions, Host, Spec } from "./index.js";
import { Container, GiB, GPUSLICE, OUT_OF_MEMORY } from "./index.js";

export const STATE = "/run/gpuslice";
export const TWO_GIB = { memory: "2g" };
export const AS_USER = ["setpriv", "--reuid=1000", "--regid=1000", "--clear-groups"];

export async function ps(host: Host, executable = [GPUSLICE]): Promise<SliceStatus[]> {
  return JSON.parse(await host.must([...executable, "ps", "--json"])) as SliceStatus[];
}

/** A listing without the figures that change by themselves. */
export const steady = (listing: object) =>
  JSON.parse(JSON.stringify(listing), (key, value) =>
    /^utilization|Seconds$/.test(key) ? undefined : value,
  );

/** The command line of a copy that any user can reach, wherever the checkout lies. */
export async function gpusliceAsUser(host: Host): Promise<string[]> {
  await host.must(["cp", "--update", GPUSLICE, "/usr/bin/gpuslice"]);
  return [...AS_USER, "gpuslice"];
}

/** The doctor's first finding for that check, with no proof run. */
export async function findingOf(host: Host, name: string) {
  const { stdout } = await host.gpuslice("doctor", "--no-proof", "--json");
  return JSON.parse(stdout).find(({ check }) => check === name);
}

export function configure(host: Host, settings: object): void {
  host.write("/etc/gpuslice/config.json", JSON.stringify(settings));
}

export async function expectTwoGib(client: Client): Promise<void> {
  expect((await client.must("context", "meminfo")).total).toBe(2 * GiB);
  await client.must("alloc 1g");
  expect((await client.ask("alloc 1g")).status).toBe(OUT_OF_MEMORY);
  expect((await client.end()).stderr).toBe("");
}

/** Starts a container with a slice of 2 GiB, and sees that the limit holds. */
export async function startLimited(host: Host, options: ContainerOptions = {}): Promise<Container> {
  const container = await Container.start(host, { request: TWO_GIB, ...options });
  await expectTwoGib(await container.client());
  return container;
}

/** Every file and mount that belongs to a slice. */
export async function traces(host: Host): Promise<string[]> {
  const list = (path: string) => (existsSync(host.path(path)) ? readdirSync(host.path(path)) : []);
  const mounts = (await host.must(["cat", "/proc/self/mountinfo"])).split("\n");
  return [
    ...list(`${STATE}/slices`),
    ...list(`${STATE}/private`).filter((name) => !["lock", "agent"].includes(name)),
    ...mounts.filter((line) => / gpuslice |\/run\/gpuslice\//.test(line)),
  ];
}

export async function expectRefusal(
  host: Host,
  options: ContainerOptions,
  reason: RegExp,
): Promise<void> {
  const before = await traces(host);
  const result = await Container.run(host, { request: TWO_GIB, args: ["echo", "ran"], ...options });
  expect(result.stderr).toMatch(reason);
  expect(result.stdout).toBe("");
  expect(result.code).not.toBe(0);
  expect(await traces(host)).toEqual(before);
}

/** The first GPU's window start and cap in percent, and its time slice, as the container sees them. */
export function timingOf({ pid }: Container): [start: number, cap: number, quantumUs: number] {
  const limits = readFileSync(`/proc/${pid}/root/etc/.gpuslice/limits`).subarray(LIMITS.gpus);
  return [
    limits.readUInt32LE(GPU_LIMITS.windowStartPpm) / 1e4,
    limits.readUInt32LE(GPU_LIMITS.capPpm) / 1e4,
    limits.readUInt32LE(GPU_LIMITS.quantumUs),
  ];
}

/** The prefix of a command that is killed as it makes its `nth` call of one of `calls`. */
export function killedAt(calls: string, nth: number): string[] {
  return [
    "strace",
    "-o",
    "/dev/null",
    `--trace=${calls}`,
    `--inject=${calls}:signal=KILL:when=${nth}`,
  ];
}

/** Runs prestart under strace, which fails or kills the calls that `injection` names. */
export function injectIntoHook(spec: Spec, injection: string): void {
  const calls = injection.split(":")[0] ?? "";
  const tracing = ["-o", "/dev/null", `--trace=${calls}`, `--inject=${injection}`];
  const args = ["strace", ...tracing, GPUSLICE, "hook", "prestart"];
  spec.hooks.prestart = [{ path: "/usr/bin/strace", args }];
}

export function compile(source: string, output: string, ...flags: string[]): void {
  execFileSync("cc", ["-xc", "-", "-o", output, ...flags], { input: source });
}

/** The result of a command that failed, and printed nothing but the reason. */
export const refused = (reason: RegExp, code = 1) => ({
  code,
  stdout: "",
  stderr: expect.stringMatching(reason),
});
