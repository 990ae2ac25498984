/** A seeded source of choices. Each actor has its own, so that it does not depend on the others. */
import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

export class Random {
  private drawn = 0;

  constructor(private readonly seed: string) {}

  /** From 0 up to, and without, 1. */
  private next(): number {
    const digest = createHash("sha256").update(`${this.seed} ${this.drawn++}`).digest();
    return digest.readUInt32LE() / 2 ** 32;
  }

  chance(probability: number): boolean {
    return this.next() < probability;
  }

  /** A whole number. Both ends are included. */
  between(least: number, most: number): number {
    return least + Math.floor(this.next() * (most - least + 1));
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.between(0, choices.length - 1)];
  }

  sleep(leastMs: number, mostMs: number): Promise<void> {
    return sleep(this.between(leastMs, mostMs));
  }
}
