// Turns caps and weights into the timing that the limiter follows.
//
// Time is divided into frames. A slice with a cap of N% gets a window of N% of each frame, in which
// it runs while it is throttled; the windows on one GPU do not overlap. A weight becomes a quantum:
// how long the slice keeps a contended GPU before the driver switches to the next one.
import { type Grant, grantsOf, type Reservation } from "./types.js";

export const WHOLE_PPM = 1_000_000;
export const FRAME_US = 50_000;

const QUANTUM_US_PER_WEIGHT = 20.48; // the default weight then gets the 2,048 us that CUDA sets
const LONGEST_QUANTUM_US = 8192;

export type Timing = Readonly<{ capPpm: number; windowStartPpm: number; quantumUs: number }>;

type Window = { readonly uuid: string; readonly length: number; start: number };

/** One GPU's frame. `taken` merges adjacent windows, which keeps the list short. */
type Frame = { windows: Window[]; taken: { start: number; end: number }[]; isFragmented: boolean };

/**
 * The timing of each slice on each of its GPUs, in the order given. Pass the oldest slice first, so
 * that a new slice moves as few existing windows as possible.
 */
export function planSchedule(slices: readonly Reservation[]): Timing[][] {
  const heaviest = new Map<string, number>();
  for (const { uuid, weight } of slices.flatMap(grantsOf)) {
    heaviest.set(uuid, Math.max(weight, heaviest.get(uuid) ?? 0));
  }
  const windows = slices.map((slice) => grantsOf(slice).map(unplacedWindow));
  placeWindows(windows.map((own) => own.filter(({ length }) => length < WHOLE_PPM)));

  return slices.map((slice, index) =>
    grantsOf(slice).map(({ uuid, weight }, position) => {
      const { length = WHOLE_PPM, start = 0 } = windows[index]?.[position] ?? {};
      const unitUs = Math.min(
        QUANTUM_US_PER_WEIGHT,
        LONGEST_QUANTUM_US / (heaviest.get(uuid) ?? weight),
      );
      const quantumUs = Math.max(1, Math.round(weight * unitUs));
      return { capPpm: length, windowStartPpm: start, quantumUs };
    }),
  );
}

function unplacedWindow({ uuid, computePercent }: Grant): Window {
  return { uuid, length: Math.round(((computePercent ?? 100) * WHOLE_PPM) / 100), start: 0 };
}

/**
 * A collective operation (NCCL) makes progress only while all its GPUs run, so a slice's windows
 * should open at the same time. Slices on the most GPUs are placed first. If the gaps that remain on
 * a GPU are too small for the rest, or it is overcommitted, its windows are laid end to end instead.
 */
function placeWindows(slices: readonly Window[][]): void {
  const frames = new Map<string, Frame>();
  const frameOf = (uuid: string): Frame => {
    const frame = frames.get(uuid) ?? { windows: [], taken: [], isFragmented: false };
    frames.set(uuid, frame);
    return frame;
  };

  for (const own of slices.toSorted((a, b) => b.length - a.length)) {
    const together = earliestStart(own, frameOf);
    for (const window of own) {
      const frame = frameOf(window.uuid);
      const start = together ?? earliestStart([window], frameOf);
      frame.windows.push(window);
      if (start === undefined) frame.isFragmented = true;
      else take(frame, window, start);
    }
  }

  for (const { windows } of [...frames.values()].filter(({ isFragmented }) => isFragmented)) {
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
