// Translates a job's GRES allocation, as Slurm prints it, into shares of the driver's GPUs.
import { SliceError } from "../../base/errors.js";
import { quote } from "../../base/text.js";
import { selectGpus } from "../../policy/gpus.js";
import type { HostGpu, Inventory } from "../../policy/types.js";
import { expandNames, expandRanges, type Line, splitList, valueOf } from "./conf.js";

/** What a job holds of the GPU that Slurm numbers `slurmIndex`. Before 23.11 it does not say of how many. */
export type Allocation = Readonly<{ slurmIndex: number; shards: number; outOf?: number }>;

/** A whole GPU is 1 shard of 1. */
export type GpuShare = Required<Allocation> & Readonly<{ gpu: HostGpu }>;

/** A node's GPUs, as Slurm was told of them. */
export type NodeGpus = Readonly<{
  count: number;
  /** Slurm then numbers them as NVML does, and otherwise in the order of `files`. */
  isDetected: boolean;
  files: readonly string[];
  shards: number;
  /** By device file. Empty if the shards are divided evenly. */
  shardsOn: ReadonlyMap<string, number>;
}>;

type Entry = Readonly<{ name: string; count: number; detail: string }>;

/** "gpu:a100:2(S:0),shard:16", or "shard:2(IDX:1)". */
function parseGres(text: string): Entry[] {
  return splitList(text).map((item) => {
    const [, head = "", detail = ""] = /^([^(]*)(?:\((.*)\))?/.exec(item) ?? [];
    const [name = "", ...rest] = head.split(":");
    return { name, count: parseCount(rest.at(-1)), detail };
  });
}

function parseCount(text = ""): number {
  const match = /^(\d+)(k?)$/i.exec(text);
  return match ? Number(match[1]) * (match[2] ? 1024 : 1) : 1;
}

/** `nodeGres` is the controller's summary of the node, and `gresConf` the lines of gres.conf. */
export function describeNode(node: string, nodeGres: string, gresConf: readonly Line[]): NodeGpus {
  const total = (wanted: string): number =>
    parseGres(nodeGres).reduce((sum, { name, count }) => sum + (name === wanted ? count : 0), 0);
  const lines = gresConf.filter(({ nodename }) => expandNames(nodename ?? node).includes(node));
  const named = (wanted: string): Line[] => lines.filter(({ name }) => name === wanted);
  const ownLines = lines.filter(({ nodename }) => nodename !== undefined);
  const detection = valueOf(ownLines, "autodetect") ?? valueOf(lines, "autodetect") ?? "off";

  const files = named("gpu").flatMap(({ file, multiplefiles }) =>
    file === undefined ? expandNames(multiplefiles ?? "").slice(0, 1) : expandNames(file),
  );
  const counts = named("shard").flatMap(({ file = "", count }) => {
    const sharers = expandNames(file);
    return sharers.map((each) => [each, Math.floor(parseCount(count) / sharers.length)] as const);
  });
  const isDetected = detection.toLowerCase() !== "off";
  // The controller honours a count for each file only where the GPUs have a type or cores.
  const isHonoured =
    isDetected || named("gpu").some(({ type, cores, cpus }) => type ?? cores ?? cpus);
  const shardsOn = new Map(isHonoured ? counts : []);
  return { count: total("gpu"), isDetected, files, shards: total("shard"), shardsOn };
}

/**
 * Shards are "shard:2(0/8,2/8)" from Slurm 23.11, with a pair for each GPU. Before that they are
 * "shard:2(IDX:1)", always on one GPU.
 */
export function allocationsOf(jobGres: string): Allocation[] {
  const byIndex = new Map<number, Allocation>();
  for (const entry of parseGres(jobGres).filter(({ name }) => name === "shard" || name === "gpu")) {
    const found = readDetail(entry).filter(({ shards }) => shards > 0);
    if (found.reduce((sum, { shards }) => sum + shards, 0) !== entry.count) throw unclear(jobGres);
    for (const allocation of found) {
      const shards = allocation.shards + (byIndex.get(allocation.slurmIndex)?.shards ?? 0);
      byIndex.set(allocation.slurmIndex, { ...allocation, shards });
    }
  }
  return [...byIndex.values()].sort((a, b) => a.slurmIndex - b.slurmIndex);
}

function readDetail({ name, count, detail }: Entry): Allocation[] {
  const indexes = /^IDX:([\d,-]+)$/.exec(detail)?.[1];
  if (indexes !== undefined) {
    const held = name === "gpu" ? { shards: 1, outOf: 1 } : { shards: count };
    return expandRanges(indexes).map((slurmIndex) => ({ slurmIndex: Number(slurmIndex), ...held }));
  }
  return [...detail.matchAll(/(\d+)\/(\d+)/g)].map(([, shards, outOf], slurmIndex) => {
    return { slurmIndex, shards: Number(shards), outOf: Number(outOf) };
  });
}

function unclear(gres: string): SliceError {
  return new SliceError(
    "BAD_CONFIG",
    `cannot tell what part of which GPU ${quote(gres)} is`,
    "ask the administrator to give each GPU a File and its shards a Count in gres.conf",
  );
}

export function locateShares(
  allocations: readonly Allocation[],
  node: NodeGpus,
  inventory: Inventory,
): GpuShare[] {
  return allocations.map((allocation) => {
    const { slurmIndex, shards } = allocation;
    const gpu = findGpu(allocation, allocations, node, inventory);
    if (!gpu) {
      throw new SliceError(
        "BAD_CONFIG",
        `cannot tell which of the driver's ${inventory.gpus.length} GPUs is Slurm's GPU ${slurmIndex}`,
        "ask the administrator to give each GPU a File in gres.conf",
      );
    }
    // When Slurm divides the shards evenly, the last GPUs get the remainder.
    const evenShare = Math.floor((node.shards + slurmIndex) / node.count);
    const outOf = allocation.outOf ?? node.shardsOn.get(fileOf(gpu)) ?? evenShare;
    if (!(shards <= outOf)) throw unclear(`shard:${shards}`);
    return { slurmIndex, shards, outOf, gpu };
  });
}

/**
 * A name for each GPU that gres.conf alone gives: its device node, or its index. Undefined where only
 * the driver can tell, because Slurm detects the GPUs and is limited to some of them.
 */
export function namesFromConf(
  allocations: readonly Allocation[],
  node: NodeGpus,
): string[] | undefined {
  const indexes = allocations.map(({ slurmIndex }) => slurmIndex);
  if (!node.isDetected) return indexes.flatMap((index) => node.files[index] ?? []);
  return node.files.length < node.count ? indexes.map(String) : undefined;
}

/** Under ConstrainDevices the inventory may have only the job's own GPUs, numbered from 0. */
function findGpu(
  allocation: Allocation,
  all: readonly Allocation[],
  { count, isDetected, files }: NodeGpus,
  inventory: Inventory,
): HostGpu | undefined {
  const { slurmIndex } = allocation;
  if (!isDetected) return selectGpus(inventory, files.slice(slurmIndex, slurmIndex + 1))[0];
  const known = inventory.gpus.filter((gpu) => files.length < count || files.includes(fileOf(gpu)));
  if (known.length === count) return known[slurmIndex];
  return known.length === all.length ? known[all.indexOf(allocation)] : undefined;
}

function fileOf({ minor }: HostGpu): string {
  return `/dev/nvidia${minor}`;
}
