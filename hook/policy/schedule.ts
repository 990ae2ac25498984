// Shares out GPU time: a window in the frame for each cap, and a turn for each weight.
import type { Grant, Tenant } from "./types.js";

export const WHOLE_PPM = 1_000_000;
export const FRAME_US = 50_000;

const TURN_UNIT_US = 20.48; // the default weight then gets the 2,048 us that CUDA sets
const LONGEST_TURN_US = 8192;

export type Timing = Readonly<{ capPpm: number; windowStartPpm: number; quantumUs: number }>;

type Window = { readonly uuid: string; readonly length: number; start: number };

/** One GPU's frame. `taken` joins the windows that touch, so it stays short. */
type Frame = { windows: Window[]; taken: { start: number; end: number }[]; isCrowded: boolean };

/**
 * The timing of each tenant on each of its GPUs, in the order given. Give the oldest tenant first:
 * a newcomer then moves as few windows as can be.
 */
export function planSchedule(tenants: readonly Tenant[]): Timing[][] {
  const heaviest = new Map<string, number>();
  for (const { uuid, weight } of tenants.flatMap(({ gpus }) => gpus)) {
    heaviest.set(uuid, Math.max(weight, heaviest.get(uuid) ?? 0));
  }
  const windows = tenants.map(({ gpus }) => gpus.map(unplacedWindow));
  placeWindows(windows.map((own) => own.filter(({ length }) => length < WHOLE_PPM)));

  return tenants.map(({ gpus }, tenant) =>
    gpus.map(({ uuid, weight }, place) => {
      const { length = WHOLE_PPM, start = 0 } = windows[tenant]?.[place] ?? {};
      const unitUs = Math.min(TURN_UNIT_US, LONGEST_TURN_US / (heaviest.get(uuid) ?? weight));
      const quantumUs = Math.max(1, Math.round(weight * unitUs));
      return { capPpm: length, windowStartPpm: start, quantumUs };
    }),
  );
}

function unplacedWindow({ uuid, computePercent }: Grant): Window {
  return { uuid, length: Math.round(((computePercent ?? 100) * WHOLE_PPM) / 100), start: 0 };
}

/**
 * A collective runs only while all its GPUs do, so a slice's windows should open together. Slices
 * on the most GPUs choose first. Where the gaps that this leaves are too small for the rest, or the
 * GPU is overcommitted, its windows go end to end instead.
 */
function placeWindows(slices: readonly Window[][]): void {
  const frames = new Map<string, Frame>();
  const frameOf = (uuid: string): Frame => {
    const frame = frames.get(uuid) ?? { windows: [], taken: [], isCrowded: false };
    frames.set(uuid, frame);
    return frame;
  };

  for (const own of slices.toSorted((a, b) => b.length - a.length)) {
    const together = earliestStart(own, frameOf);
    for (const window of own) {
      const frame = frameOf(window.uuid);
      const start = together ?? earliestStart([window], frameOf);
      frame.windows.push(window);
      if (start === undefined) frame.isCrowded = true;
      else take(frame, window, start);
    }
  }

  for (const { windows } of [...frames.values()].filter(({ isCrowded }) => isCrowded)) {
    let next = 0;
    for (const window of windows) {
      window.start = next;
      next = (next + window.length) % WHOLE_PPM;
    }
  }
}

function earliestStart(
  group: readonly Window[],
  frameOf: (uuid: string) => Frame,
): number | undefined {
  let start = 0;
  while (group.every(({ length }) => start + length <= WHOLE_PPM)) {
    const before = start;
    for (const { uuid, length } of group) {
      for (const span of frameOf(uuid).taken) {
        if (span.start < start + length && start < span.end) start = span.end;
      }
    }
    if (start === before) return start;
  }
  return undefined;
}

function take({ taken }: Frame, window: Window, start: number): void {
  window.start = start;
  const adjoining = taken.find(({ end }) => end === start);
  if (adjoining) adjoining.end += window.length;
  else taken.push({ start, end: start + window.length });
}
