import fc from "fast-check";
import widthOf from "fast-string-width";
import { expect, test } from "vitest";
import { formatTable } from "../../../hook/cli/table.js";
import { drawScreen } from "../../../hook/cli/top-screen.js";
import { GIB } from "../../../hook/base/units.js";

function draw(columns, name, use = {}, isUsageReadable = true) {
  const figures = { uuid: "GPU-0", usedBytes: 4 * GIB, utilizationPercent: 10 };
  const card = {
    ...figures,
    index: 0,
    name: "H100",
    usableBytes: 80 * GIB,
    availableBytes: 0,
    outside: [],
  };
  const gpus = [{ ...figures, limitBytes: 8 * GIB, computePercent: 40, refusals: 0, ...use }];
  const snapshot = {
    gpus: [card],
    failures: [],
    slices: [{ name, gpus, fault: null, isUsageReadable }],
  };
  return drawScreen(snapshot as any, { columns, isUnicode: false });
}

test("a slice's bars are of its own limits", () => {
  expect(draw(100, "job")[2]).toMatch(/ #{6}\.{6} +4\.0 \/ 8\.0 GiB {2}#{3}\.{9} +10 \/ 40%$/);
});

test("figures that cannot be read are not shown as zero", () => {
  expect(draw(100, "job", {}, false)[2]).toMatch(/job +\? \/ 8\.0 GiB +\? \/ 40%$/);
});

test("a wide character takes two columns", () => {
  expect(draw(100, "学習")[2].indexOf("#")).toBe(draw(100, "job")[2].indexOf("#") - 2);
});

test("a combining accent takes none, and a cut leaves no half of a character", () => {
  expect(draw(100, "jo\u0301b")[2].indexOf("#")).toBe(draw(100, "job")[2].indexOf("#") + 1);
  expect(draw(100, "𠮷".repeat(40))[2]).toMatch(/^ {2}𠮷{22}~ {2}#/u);
});

test("a table's columns line up after wide characters", () => {
  expect(
    formatTable([
      ["学習", "1"],
      ["job", "2"],
    ]),
  ).toBe("学習  1\njob   2");
});

test("no name, figure or width breaks a line", () => {
  const usedBytes = fc.double({ min: 0, max: 2 ** 74, noNaN: true });
  const inputs = [
    fc.integer({ min: 1, max: 300 }),
    fc.string({ unit: "binary" }),
    usedBytes,
  ] as const;
  fc.assert(
    fc.property(...inputs, (columns, name, usedBytes) => {
      for (const line of draw(columns, `\x1b[2J\n${name}`, { usedBytes })) {
        expect(widthOf(line)).toBeLessThanOrEqual(columns);
        expect(line).not.toMatch(/\p{Cc}/u);
      }
    }),
    { seed: 1 },
  );
});
