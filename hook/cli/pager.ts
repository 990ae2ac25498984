// Shows a scrollable, refreshing page on the terminal's alternate screen, and restores the normal
// screen afterwards.
import { emitKeypressEvents, type Key } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { paint } from "./colour.js";

const ENTER = "\x1b[?1049h\x1b[?25l\x1b[?7l"; // alternate screen, no cursor, no wrapping
const LEAVE = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const [HOME, CLEAR_LINE] = ["\x1b[H", "\x1b[2K"];

export type Page<T> = Readonly<{
  read: () => Promise<T>;
  /** The first line stays in place while the others scroll. */
  draw: (data: T, columns: number) => string[];
  everyMs: number;
}>;

/** Ends on q, Ctrl-C or a signal. */
export async function showLive<T>(page: Page<T>): Promise<void> {
  const { stdin, stdout } = process;
  let data = await page.read();
  let offset = 0;
  const height = (): number => Math.max(1, (stdout.rows || 24) - 2);

  const draw = (): void => {
    const [heading = "", ...lines] = page.draw(data, stdout.columns || 80);
    offset = Math.max(0, Math.min(offset, lines.length - height()));
    const shown = Array.from({ length: height() }, (_, row) => lines[offset + row] ?? "");
    const where = `lines ${offset + 1}-${offset + height()} of ${lines.length}, arrows scroll, `;
    const footer = paint("dim", `${lines.length > height() ? where : ""}q quits`);
    stdout.write(HOME + [heading, ...shown, footer].map((line) => CLEAR_LINE + line).join("\r\n"));
  };
  const setFullScreen = (isOn: boolean): void => {
    if (stdin.isTTY) stdin.setRawMode(isOn);
    stdout.write(isOn ? ENTER : LEAVE);
  };

  const stop = new AbortController();
  const onKey = (_: unknown, { name = "", ctrl }: Key): void => {
    if (name === "q" || (ctrl && name === "c")) stop.abort();
    if (ctrl && name === "z") {
      setFullScreen(false);
      process.kill(0, "SIGTSTP"); // as the terminal would; this returns on `fg`
      setFullScreen(true);
    }
    offset += scrolling(height())[name] ?? 0;
    draw();
  };
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.once(signal, () => stop.abort());
  stdout.on("resize", draw);
  if (stdin.isTTY) emitKeypressEvents(stdin.on("keypress", onKey));

  setFullScreen(true);
  try {
    draw();
    for (;;) {
      await sleep(page.everyMs, undefined, { signal: stop.signal });
      data = await unlessAborted(page.read(), stop.signal);
      draw();
    }
  } catch (error) {
    if (!stop.signal.aborted) throw error;
  } finally {
    stdout.off("resize", draw);
    setFullScreen(false);
    stdin.destroy();
  }
}

function unlessAborted<T>(result: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(new Error("aborted"));
    signal.addEventListener("abort", abort);
    void result.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

function scrolling(page: number): Readonly<Record<string, number>> {
  const far = Number.MAX_SAFE_INTEGER;
  return { up: -1, k: -1, down: 1, j: 1, pageup: -page, pagedown: page, home: -far, end: far };
}
