import { readFileSync } from "node:fs";
import { compileFunction } from "node:vm";
import * as library from "../../src/index.js";

/** The one block of code on a page of the manual that holds this text. */
export function blockOf(page, text) {
  const blocks = [...readFileSync(`docs/${page}.md`, "utf8").matchAll(/^```\w+\n(.*?)^```/gms)];
  const found = blocks.filter(([, code]) => code.includes(text));
  if (found.length !== 1) throw new Error(`${found.length} blocks of docs/${page}.md hold ${text}`);
  return found[0][1];
}

/**
 * Runs a block, with the library's exports and `given` in place of its imports. It resolves to what the block exports.
 * `createInbox` opens nothing: its argument comes back as `options`.
 */
export async function run(block, given = {}) {
  const exported = {};
  const scope = { ...library, createInbox: (options) => (exported.options = options), exported, ...given };
  const code = block
    .replace(/^import .*/gm, "")
    .replace(/^export default /m, "exported.default = ")
    .replace(/^export const /gm, "exported.");
  await compileFunction(`return (async () => {${code}})()`, Object.keys(scope))(...Object.values(scope));
  return exported;
}
