import { once } from "node:events";
import { describeError, maskSecrets, printable } from "../util/text.js";

/** Prints lines on stdout. Text from a payload cannot send control codes to the terminal. */
export function print(...lines: string[]): void {
  process.stdout.write(lines.map((line) => `${printable(line)}\n`).join(""));
}

/** For output of any length: it waits while the reader is behind. */
export async function write(text: string | Buffer): Promise<void> {
  if (!process.stdout.write(text)) await once(process.stdout, "drain");
}

type Cell = string | number | Date | null | undefined;

export function printTable(header: string[], rows: Cell[][]): void {
  const texts = [header.map((title) => title.toUpperCase()), ...rows.map((row) => row.map(cellText))];
  const widths = header.map((_, column) =>
    texts.reduce((widest, row) => Math.max(widest, row[column]?.length ?? 0), 0),
  );
  for (const row of texts) {
    const cells = row.map((text, column) => text.padEnd(widths[column] ?? 0));
    print(cells.join("  ").trimEnd());
  }
}

export function cellText(cell: Cell): string {
  if (cell instanceof Date) return `${cell.toISOString().slice(0, 19)}Z`;
  const text = printable(String(cell ?? "-"));
  return text.length > 120 ? `${text.slice(0, 119)}…` : text;
}

/** JSON.stringify leaves some control codes as they are. */
export function jsonText(value: unknown, indent: number): string {
  const escape = (code: string): string => `\\u${code.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return maskSecrets(JSON.stringify(value, null, indent)).replace(/[\x7f-\x9f\p{Bidi_Control}]/gu, escape);
}

/** The text of a JSON array, piece by piece, laid out as `jsonText` does inside `depth` levels. */
export async function* jsonArray(items: AsyncIterable<unknown> | Iterable<unknown>, depth = 0): AsyncGenerator<string> {
  const newLine = `\n${"  ".repeat(depth)}`;
  let before = "[";
  for await (const item of items) {
    yield before + `\n${jsonText(item, 2)}`.replaceAll("\n", `${newLine}  `);
    before = ",";
  }
  yield before === "[" ? "[]" : `${newLine}]`;
}

export function printJson(value: unknown, indent = 2): void {
  process.stdout.write(`${jsonText(value, indent)}\n`);
}

/** Prints `value` if JSON was asked for, and otherwise the lines. */
export function report(json: boolean | undefined, value: unknown, ...lines: string[]): void {
  if (json) printJson(value);
  else print(...lines);
}

export function printError(error: unknown): void {
  process.stderr.write(`stripe-inbox: ${printable(describeError(error))}\n`);
}
