import { readFileSync } from "node:fs";
import { InboxError } from "./errors.js";
import { describeError } from "./text.js";

export function readText(file: string | URL): string {
  const text = new TextDecoder().decode(readFileSync(file));
  if (text.includes("\0"))
    throw new InboxError("usage", `${String(file)} is not UTF-8 text. If it is UTF-16, save it again as UTF-8.`);
  return text;
}

export function readJson(file: string | URL): { text: string; value: unknown } {
  const text = readText(file);
  try {
    return { text, value: JSON.parse(text) };
  } catch (error) {
    throw new InboxError("usage", `${String(file)} is not JSON: ${describeError(error)}`);
  }
}
