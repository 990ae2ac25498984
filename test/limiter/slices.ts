/** What the limiter's tests share: starting slices, and reading their status on the host. */
import type { GpuStatus, SliceStatus } from "../../hook/slices/status.js";
import {
  type Client,
  Container,
  type ContainerOptions,
  type Host,
  type HostOptions,
  testHost,
} from "../support/index.js";
import { ps } from "../support/slice-checks.js";

type Request = Record<string, string>;

/** A container on a host of its own, both of which end with the test. */
export async function testSlice(
  request: Request,
  options: ContainerOptions & { host?: HostOptions } = {},
): Promise<{ host: Host; container: Container }> {
  const host = await testHost(options.host);
  return { host, container: await Container.start(host, { ...options, request }) };
}

/** A client that has run these commands. */
export async function clientAfter(
  container: Container,
  ...commands: [string, ...string[]]
): Promise<Client> {
  const client = await container.client();
  await client.must(...commands);
  return client;
}

/** A client whose context takes no memory, so that the figures are round. */
export function bareClient(container: Container, ...commands: string[]): Promise<Client> {
  return clientAfter(container, "context 0 bare", ...commands);
}

/** The slice's use, as a program inside it would work it out. */
export async function useSeenBy(client: Client): Promise<number> {
  const { total, free } = await client.must("meminfo");
  return total - free;
}

export async function statusOf(container: Container): Promise<SliceStatus> {
  const status = (await ps(container.host)).find(({ id }) => id === container.id);
  if (!status) throw new Error(`gpuslice ps does not list ${container.id}`);
  return status;
}

export async function gpuStatusOf(container: Container, index = 0): Promise<GpuStatus> {
  const gpu = (await statusOf(container)).gpus[index];
  if (!gpu) throw new Error(`the slice has no GPU ${index}`);
  return gpu;
}
