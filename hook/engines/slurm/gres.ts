// From Slurm's words for an allocation to shares of the driver's GPUs.
import { SliceError } from "../../errors.js";
import { type HostGpu, type Inventory, selectGpus } from "../../gpu/inventory.js";
import { quote } from "../../text.js";
import { expandNames, expandRanges, type Line, splitList, valueOf } from "./conf.js";

/** What a job holds of the GPU that Slurm numbers `place`. A whole GPU is 1 shard of 1. */
export type Share = Readonly<{ place: number; shards: number; outOf: number }>;

/** A node's GPUs, as Slurm was told of them. */
export type NodeGpus = Readonly<{
  count: number;
  /** Slurm then numbers them as NVML does, and otherwise in the order of `files`. */
  isDetected: boolean;
  files: readonly string[];
  /** For each GPU. */
  shards: readonly number[];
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
  const byFile = new Map(
    named("shard").flatMap(({ file = "", count }) => {
      const sharers = expandNames(file);
      return sharers.map((each) => [each, Math.floor(parseCount(count) / sharers.length)] as const);
    }),
  );
  const count = total("gpu");
  const isDetected = detection.toLowerCase() !== "off";
  if (byFile.size === 0) return { count, isDetected, files, shards: spread(total("shard"), count) };

  // Which detected GPU has which place is not known yet, which matters only if the counts differ.
  const counts = new Set(byFile.values());
  const common = counts.size === 1 ? [...counts] : [];
  const shards = isDetected
    ? common.flatMap((each) => Array<number>(count).fill(each))
    : files.map((file) => byFile.get(file) ?? 0);
  return { count, isDetected, files, shards };
}

/** As Slurm deals them out: the last GPUs get what does not divide. */
function spread(shards: number, gpus: number): number[] {
  return Array.from({ length: gpus }, (_, place) => Math.floor((shards + place) / gpus));
}

/**
 * Shards are "shard:2(0/8,2/8)" from Slurm 23.11, with a pair for each GPU. Before that they are
 * "shard:2(IDX:1)", always on one GPU.
 */
export function sharesOf(jobGres: string, node: NodeGpus): Share[] {
  const entries = parseGres(jobGres);
  const sharded = entries.filter(({ name }) => name === "shard");
  const whole = entries.filter(({ name }) => name === "gpu");
  const placesOf = (detail: string): number[] =>
    expandRanges(/^IDX:([\d,-]+)$/.exec(detail)?.[1] ?? "?").map(Number);

  const parts = sharded.flatMap(({ count, detail }): Share[] => {
    const pairs = [...detail.matchAll(/(\d+)\/(\d+)/g)];
    const found =
      pairs.length > 0
        ? pairs.map(([, held, all], place) => ({ place, shards: Number(held), outOf: Number(all) }))
        : placesOf(detail).map((place) => ({
            place,
            shards: count,
            outOf: node.shards[place] ?? 0,
          }));
    const isWhole = found.reduce((sum, { shards }) => sum + shards, 0) === count;
    if (!isWhole || found.some(({ shards, outOf }) => shards > outOf)) throw unclear(jobGres);
    return found.filter(({ shards }) => shards > 0);
  });
  const wholes = whole.flatMap(({ detail }) =>
    placesOf(detail).map((place) => ({ place, shards: 1, outOf: 1 })),
  );

  const shares = new Map<number, Share>();
  for (const share of [...parts, ...wholes]) {
    const shards = Math.min(share.outOf, share.shards + (shares.get(share.place)?.shards ?? 0));
    shares.set(share.place, { ...share, shards });
  }
  return [...shares.values()].sort((a, b) => a.place - b.place);
}

function unclear(jobGres: string): SliceError {
  return new SliceError(
    "BAD_CONFIG",
    `cannot tell what part of which GPU ${quote(jobGres)} is`,
    "ask the administrator to give each GPU a File and its shards a Count in gres.conf",
  );
}

export type GpuShare = Share & Readonly<{ gpu: HostGpu }>;

/** Under ConstrainDevices the inventory may have only the job's own GPUs, numbered from 0. */
export function locateShares(
  shares: readonly Share[],
  node: NodeGpus,
  inventory: Inventory,
): GpuShare[] {
  const isListed = ({ minor }: HostGpu): boolean =>
    node.files.length < node.count || node.files.includes(`/dev/nvidia${minor}`);
  const detected = inventory.gpus.filter(isListed);
  const find = ({ place }: Share, order: number): HostGpu | undefined => {
    if (!node.isDetected) return selectGpus(inventory, node.files.slice(place, place + 1))[0];
    if (detected.length === node.count) return detected[place];
    return detected.length === shares.length ? detected[order] : undefined;
  };
  return shares.map((share, order) => {
    const gpu = find(share, order);
    if (gpu) return { ...share, gpu };
    throw new SliceError(
      "BAD_CONFIG",
      `cannot tell which of the driver's ${inventory.gpus.length} GPUs is Slurm's GPU ${share.place}`,
      "ask the administrator to give each GPU a File in gres.conf",
    );
  });
}
