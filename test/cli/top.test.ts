import { join } from "node:path";
import { expect, test } from "vitest";
import {
  CONTAINERS,
  describeWith,
  GPUSLICE,
  type Host,
  program,
  testHost,
  until,
} from "../support/index.js";
import { populate } from "../support/busy-host.js";

/** `gpuslice top`, typed into a shell in a terminal of 100 by 24. */
async function openTop(host: Host, variables = "") {
  const base = ["tmux", "-u", "-f", "/dev/null", "-S", join(host.dir, "tmux")];
  const tmux = (...args: string[]) => host.must([...base, ...args], { env: { LANG: "C.UTF-8" } });
  const screen = (...options: string[]) => tmux("capture-pane", "-p", ...options);
  const shows = (pattern: RegExp) =>
    until(`${pattern} on the screen`, async () => {
      const text = await screen();
      return pattern.test(text) && text;
    });
  const type = (line: string) => tmux("send-keys", line, "Enter");
  const state = (format: string) => tmux("display-message", "-p", format);
  await tmux("new-session", "-d", "-x", "100", "-y", "24", "PS1='ready> ' bash --norc");
  await shows(/ready>/);
  await type(`${variables} ${GPUSLICE} top --interval 0.2`);
  await shows(/q quits/);
  return { tmux, screen, shows, type, state };
}

async function expectTerminalBack({ shows, type, state }, status = 0) {
  await shows(/ready> *\n/);
  await type("echo status $? $(stty -a | grep -Eo -- '-?icanon')");
  await shows(new RegExp(`^status ${status} icanon$`, "m"));
  expect(await state("#{alternate_on} #{cursor_flag} #{wrap_flag}")).toBe("0 1 1\n");
}

describeWith([...CONTAINERS, program("tmux")], "top in a terminal", () => {
  test("draws coloured bars, follows changes, and quits on q", async () => {
    const host = await testHost({ gpus: 2 });
    const { trainer } = await populate(host);
    const top = await openTop(host);
    const first = await top.shows(/trainer +█+░+ +30\.5 \/ 40\.0 GiB +█+░* +\d+ \/ 50%/);
    expect(first).toMatch(/GPU 0 H100[^]*\(no slice\)[^]*GPU 1 H100[^]*owned/);
    expect(await top.screen("-e")).toContain("\x1b[32m█");
    expect(await top.state("#{pane_title}")).not.toContain("owned");

    await host.must([GPUSLICE, "update", "trainer", "--memory", "60g"]);
    await trainer.must("alloc 10g");
    await top.shows(/40\.5 \/ 60\.0 GiB/);
    await top.tmux("send-keys", "q");
    await expectTerminalBack(top);
  });

  test("follows the window's size, and scrolls", async () => {
    const host = await testHost();
    await populate(host);
    const top = await openTop(host);
    await top.tmux("resize-window", "-x", "70", "-y", "6");
    expect(await top.shows(/lines 1-4 of 10/)).toMatch(/trainer .* 30\.5 \/ 40\.0 GiB .* \/ 50%/);
    await top.tmux("send-keys", "End");
    expect(await top.shows(/lines 7-10 of 10/)).toMatch(/MEMORY[^]*GPU 3/);
  });

  test("has no colour under NO_COLOR, and survives Ctrl-Z", async () => {
    const host = await testHost({ gpus: 1 });
    const top = await openTop(host, "NO_COLOR=1 LC_ALL=C");
    expect(await top.screen("-e")).toMatch(/^[\n -~]*GPU 0[\n -~]*$/);
    await top.tmux("send-keys", "C-z");
    await expectTerminalBack(top, 148);
    await top.type("clear; fg");
    await top.shows(/q quits/);
    await top.tmux("send-keys", "C-c");
    await expectTerminalBack(top);
  });
});
