// Hands out the memory of several GPUs to the parts of slices, first come, first served.
import type { TrackedPart } from "./occupancy.js";

/** How much a part should have in all. */
export type Wish = (part: TrackedPart) => number;

export class Budget {
  readonly #freeBytes: Map<string, number>;
  readonly #givenBytes = new Map<TrackedPart, number>();

  /** `poolBytes` is by UUID. */
  constructor(poolBytes: ReadonlyMap<string, number>) {
    this.#freeBytes = new Map(poolBytes);
  }

  given(part: TrackedPart): number {
    return this.#givenBytes.get(part) ?? 0;
  }

  /** Negative if `force` has given more than there is. */
  free(uuid: string): number {
    return this.#freeBytes.get(uuid) ?? 0;
  }

  fits(parts: readonly TrackedPart[], wish: Wish): boolean {
    return parts.every(
      (part) => wish(part) - this.given(part) <= Math.max(0, this.free(part.uuid)),
    );
  }

  /** Gives as much of the wish as is free. It never takes back. */
  fill(parts: readonly TrackedPart[], wish: Wish): void {
    this.force(parts, (part) => Math.min(wish(part), this.given(part) + this.free(part.uuid)));
  }

  /** Gives all of the wish, free or not. */
  force(parts: readonly TrackedPart[], wish: Wish): void {
    for (const part of parts) {
      const moreBytes = Math.max(0, wish(part) - this.given(part));
      this.#givenBytes.set(part, this.given(part) + moreBytes);
      this.#freeBytes.set(part.uuid, this.free(part.uuid) - moreBytes);
    }
  }
}
