import { readFileSync } from "node:fs";
import { compileFunction } from "node:vm";

/** The one block of code on a page of the manual that holds this text. */
export function blockOf(page, text) {
  const markdown = readFileSync(new URL(`../../docs/${page}.md`, import.meta.url), "utf8");
  const found = [...markdown.matchAll(/^```\w+\n(.*?)^```/gms)].filter(([, code]) => code.includes(text));
  if (found.length !== 1) throw new Error(`${found.length} blocks of docs/${page}.md hold ${text}`);
  return found[0][1];
}

/** Runs a block, with the names of `given` in place of its imports. It resolves to what the block exports. */
export async function run(block, given) {
  const scope = { ...given, exported: {} };
  const code = block
    .replace(/^import .*/gm, "")
    .replace(/^export default /m, "exported.default = ")
    .replace(/^export const /gm, "exported.");
  await compileFunction(`return (async () => {${code}})()`, Object.keys(scope))(...Object.values(scope));
  return scope.exported;
}
