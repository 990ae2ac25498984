// Colours text that is written to a terminal.
import { styleText } from "node:util";

export type Colour = "bold" | "dim" | "red" | "green" | "yellow" | "cyan";

export function isTerminal(): boolean {
  return process.stdout.isTTY && process.env.TERM !== "dumb";
}

/** Node honours NO_COLOR. A pipe gets plain text even under FORCE_COLOR, since scripts read it. */
export function paint(colour: Colour, text: string): string {
  return text !== "" && isTerminal() ? styleText(colour, text) : text;
}
