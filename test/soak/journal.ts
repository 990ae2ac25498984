/** What has happened in a soak: counts of everything, and a file with each action in words. */
import { appendFileSync, readFileSync, writeFileSync } from "node:fs";

export class Journal {
  readonly counts = new Map<string, number>();
  private readonly startMs = performance.now();

  constructor(readonly path: string) {
    writeFileSync(path, "");
  }

  get seconds(): number {
    return (performance.now() - this.startMs) / 1000;
  }

  count(event: string): void {
    this.counts.set(event, (this.counts.get(event) ?? 0) + 1);
  }

  note(who: string, event: string, detail = ""): void {
    this.count(event);
    const line = `${this.seconds.toFixed(2)} ${who}: ${event} ${detail}`;
    appendFileSync(this.path, `${line.replaceAll("\n", " ").trim()}\n`);
  }

  latest(count: number, who = ""): string {
    const lines = readFileSync(this.path, "utf8").split("\n");
    return lines
      .filter((line) => line.includes(`${who}: `))
      .slice(-count)
      .join("\n");
  }

  summary(): string {
    const counts = [...this.counts].map(([event, count]) => `${event} ${count}`);
    return `${this.seconds.toFixed(0)} s: ${counts.sort().join(", ")}`;
  }
}
