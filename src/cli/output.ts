import { describeError, printable } from "../util/text.js";

/** Prints lines on stdout. Text from a payload cannot send control codes to the terminal. */
export function print(...lines: string[]): void {
  process.stdout.write(lines.map((line) => `${printable(line)}\n`).join(""));
}

export function printError(error: unknown): void {
  process.stderr.write(`stripe-inbox: ${printable(describeError(error))}\n`);
}
