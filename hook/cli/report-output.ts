// Writes the rows of a report as a table, CSV or JSON, a batch at a time: there may be millions.
import { stringify } from "csv-stringify/sync";
import { escapeControls, escapeJsonControls } from "../base/text.js";
import type { Period } from "../policy/history/period.js";
import type { Figures } from "../policy/history/report.js";
import { type Cell, isoTime, type Layout, localTime, SWAP_COLUMNS } from "./report-columns.js";
import { formatTable } from "./table.js";

const BATCH_ROWS = 1000;

export type Report<Row> = Readonly<{
  by: string;
  period: Period;
  layout: Layout<Row>;
  rows: Iterable<Row>;
  /** Complete only once `rows` has been read. */
  warnings: () => readonly string[];
  /** Whether to give the columns about swap even if no slice swaps. */
  forcesSwap: boolean;
  /** For what concerns this form of the report alone. */
  warn: (warning: string) => void;
}>;

function showsSwap<Row extends Figures>(report: Report<Row>, batch: readonly Row[]): boolean {
  return report.forcesSwap || batch.some(({ swap }) => swap);
}

/** The first batch comes even if it is empty, to carry the headings. */
function* inBatches<Row, T>(
  rows: Iterable<Row>,
  convert: (row: Row) => T,
): Generator<[batch: T[], isFirst: boolean]> {
  let batch: T[] = [];
  let isFirst = true;
  for (const row of rows) {
    if (batch.push(convert(row)) < BATCH_ROWS) continue;
    yield [batch, isFirst];
    [batch, isFirst] = [[], false];
  }
  if (isFirst || batch.length > 0) yield [batch, isFirst];
}

/** Each batch is a table of its own, with headings. */
export function* asTable<Row extends Figures>(report: Report<Row>): Generator<string> {
  const { period, layout, rows } = report;
  for (const [batch, isFirst] of inBatches(rows, (row) => row)) {
    const table = { ...layout.table, ...(showsSwap(report, batch) && SWAP_COLUMNS.table) };
    const columns = Object.values<(row: Row) => Cell>(table);
    const cells = batch.map((row) => columns.map((cell) => String(cell(row) ?? "-")));
    yield `${isFirst ? "" : "\n"}${formatTable([Object.keys(table), ...cells])}\n`;
  }
  const { sinceMs, untilMs } = period;
  const since = Number.isFinite(sinceMs) ? localTime(sinceMs) : "the start of the history";
  yield `\nFrom ${since} until ${Number.isFinite(untilMs) ? localTime(untilMs) : "now"}.\n`;
  yield "* Self-reported: the slice's own processes write these figures, and could falsify them.\n";
}

/**
 * Spreadsheets may split a line at a semicolon whatever the quotes, and may trim a cell. So a
 * formula's first character gets its apostrophe there too, and not only at the start of the text.
 */
function asPlainText(cell: Cell): Cell {
  if (typeof cell !== "string") return cell;
  return escapeControls(cell).replace(/(^\s|;)(?=[\s"]*[-=+@])/g, (at) =>
    at === ";" ? ";'" : `'${at}`,
  );
}

/**
 * Only the text needs quoting, and it has no newline left. Quoting the figures too takes twice as
 * long. The headings are written with the first batch, so that one decides which columns there are.
 */
export function* asCsv<Row extends Figures>(report: Report<Row>): Generator<string> {
  const { layout, rows } = report;
  const texts = Object.values(layout.csvText);
  let hasSwapColumns: boolean | undefined;
  let isSwapLeftOut = false;
  for (const [batch, isFirst] of inBatches(rows, (row) => row)) {
    hasSwapColumns ??= showsSwap(report, batch);
    isSwapLeftOut ||= !hasSwapColumns && showsSwap(report, batch);
    const csv = { ...layout.csv, ...(hasSwapColumns && SWAP_COLUMNS.csv) };
    const figures = Object.values<(row: Row) => Cell>(csv);
    const headings = `${Object.keys({ ...layout.csvText, ...csv }).join(",")}\n`;
    const cells = batch.map((row) => texts.map((cell) => asPlainText(cell(row))));
    const starts = stringify(cells, { escape_formulas: true }).split("\n");
    const lines = batch.map(
      (row, at) => `${starts[at]},${figures.map((cell) => cell(row)).join(",")}\n`,
    );
    yield (isFirst ? headings : "") + lines.join("");
  }
  if (isSwapLeftOut) report.warn("some of the later slices swap; add --swap for their figures");
}

/** One document, with a row on each line. */
export function* asJson<Row>({
  by,
  period,
  layout,
  rows,
  warnings,
}: Report<Row>): Generator<string> {
  const moment = (ms: number): string => JSON.stringify(Number.isFinite(ms) ? isoTime(ms) : null);
  const start = `{"by":"${by}","since":${moment(period.sinceMs)},"until":${moment(period.untilMs)},"rows":[`;
  for (const [batch, isFirst] of inBatches(rows, (row) => JSON.stringify(layout.json(row)))) {
    yield `${isFirst ? start : ","}\n${escapeJsonControls(batch.join(",\n"))}`;
  }
  yield `\n],"warnings":${escapeJsonControls(JSON.stringify(warnings()))}}\n`;
}
