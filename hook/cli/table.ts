// Aligns text in columns by display width: an ideograph or an emoji takes two cells of a terminal.
import stringWidth from "fast-string-width";
import { escapeControls } from "../base/text.js";

/** A report can have millions of cells, nearly all of them ASCII. */
function widthOf(text: string): number {
  return /[^ -~]/.test(text) ? stringWidth(text) : text.length;
}

/** Each column is as wide as its widest cell. Control characters are escaped. */
export function formatTable(rows: readonly (readonly string[])[]): string {
  const cells = rows.map((row) => row.map(escapeControls));
  const widths: number[] = [];
  for (const row of cells) {
    row.forEach((cell, column) => (widths[column] = Math.max(widths[column] ?? 0, widthOf(cell))));
  }
  const pad = (cell: string, column: number): string => padToWidth(cell, widths[column] ?? 0);
  return cells.map((row) => row.map(pad).join("  ").trimEnd()).join("\n");
}

/** `text` must be no wider than `width`. */
export function padToWidth(text: string, width: number): string {
  return text + " ".repeat(width - widthOf(text));
}
