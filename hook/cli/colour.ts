const CODES = { bold: 1, dim: 2, red: 31, green: 32, yellow: 33, cyan: 36 } as const;

export type Colour = keyof typeof CODES;
export type Paint = (colour: Colour, text: string) => string;

export const plain: Paint = (_, text) => text;

export function isTerminal(): boolean {
  return process.stdout.isTTY && process.env.TERM !== "dumb";
}

/** Colours only a terminal, and not for those who set NO_COLOR. */
export function paintForOutput(): Paint {
  if (!isTerminal() || process.env.NO_COLOR) return plain;
  return (colour, text) => (text === "" ? "" : `\x1b[${CODES[colour]}m${text}\x1b[0m`);
}
