// Writes each TypeScript block of the docs to a file of its own, for the type checker.
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename } from "node:path";

rmSync("generated/docs", { recursive: true, force: true });
mkdirSync("generated/docs", { recursive: true });
writeFileSync(
  "generated/docs/stripe-inbox.config.ts",
  'import { createInbox } from "stripe-inbox";\nexport default createInbox();\n',
);

for (const page of [
  "../README.md",
  ...readdirSync("../docs")
    .filter((file) => file.endsWith(".md"))
    .map((file) => `../docs/${file}`),
]) {
  const name = page === "../README.md" ? "front-page" : basename(page, ".md");
  const blocks = [...readFileSync(page, "utf8").matchAll(/^```ts\n(.*?)^```/gms)];
  blocks.forEach(([, code], index) => writeFileSync(`generated/docs/${name}-${index + 1}.ts`, code));
}
