import { readFileSync } from "node:fs";
import { describeError } from "../util/text.js";
import { usageError } from "./exit.js";

export function readText(file: string): string {
  const text = new TextDecoder().decode(readFileSync(file));
  if (text.includes("\0")) throw usageError(`${file} is not UTF-8 text. If it is UTF-16, save it again as UTF-8.`);
  return text;
}

export function readJson(file: string): { text: string; value: unknown } {
  const text = readText(file);
  try {
    return { text, value: JSON.parse(text) };
  } catch (error) {
    throw usageError(`${file} is not JSON: ${describeError(error)}`);
  }
}
