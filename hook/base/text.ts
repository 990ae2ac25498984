// Prints untrusted text safely, and suggests corrections for mistyped names.
import leven from "leven";

// Controls, line separators and the marks that reverse the direction of text. Spelled out, because
// compiling Unicode property classes would cost every hook call a millisecond.
// eslint-disable-next-line no-control-regex
const CONTROLS = /[\x00-\x1f\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff]/g;

/** Makes text from a container harmless on one line of a terminal, a log or a metric label. */
export function escapeControls(text: string): string {
  if (text.search(CONTROLS) < 0) return text; // much quicker than a replace() that finds nothing
  return text.replace(CONTROLS, (char) => {
    const code = char.charCodeAt(0);
    const [prefix, width] = code < 0x100 ? ["\\x", 2] : ["\\u", 4];
    return prefix + code.toString(16).padStart(width, "0");
  });
}

const QUOTED_CHARS = 80;

/** Formats a user's input for a message: escaped, quoted, and truncated if it is long. */
export function quote(text: string): string {
  return `"${escapeControls(text.length > QUOTED_CHARS ? `${text.slice(0, QUOTED_CHARS)}...` : text)}"`;
}

/** Escapes the same characters as escapeControls(), without changing the JSON value. */
export function escapeJsonControls(json: string): string {
  return json.replace(CONTROLS, (char) =>
    char === "\n" ? char : `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** What a command prints for --json. */
export function toJson(value: unknown): string {
  return escapeJsonControls(JSON.stringify(value, undefined, 2));
}

/** The candidate that `word` is most likely a typo of, if any is close. */
export function closest(word: string, candidates: readonly string[]): string | undefined {
  const typed = word.toLowerCase().slice(0, QUOTED_CHARS);
  const ranked = candidates
    .map((candidate) => {
      const known = candidate.toLowerCase();
      const isShortForm = typed.length >= 3 && (known.startsWith(typed) || typed.startsWith(known));
      return { candidate, distance: Math.min(leven(typed, known), isShortForm ? 2 : 99) };
    })
    .sort((a, b) => a.distance - b.distance);
  return ranked.find(({ distance }) => distance <= 2)?.candidate;
}
