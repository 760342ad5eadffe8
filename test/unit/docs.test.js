import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { Command } from "@commander-js/extra-typings";
import { expect, test } from "vitest";

const pages = [
  "README.md",
  "CHANGELOG.md",
  "CONTRIBUTING.md",
  "deploy/README.md",
  ...readdirSync("docs").flatMap((name) => (name.endsWith(".md") ? `docs/${name}` : [])),
  ...readdirSync("examples").map((name) => `examples/${name}/README.md`),
];

const anchorsOf = (file) =>
  readFileSync(file, "utf8")
    .match(/(?<=^#+ ).*/gm)
    .map((heading) =>
      heading
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );

test("every link in the manual leads to a file and a heading that exist", () => {
  const broken = pages.flatMap((page) =>
    (readFileSync(page, "utf8").match(/(?<=\]\()(?!http)[^)]+/g) ?? []).flatMap((link) => {
      const [path, anchor] = link.split("#");
      const file = path ? join(dirname(page), path) : page;
      return existsSync(file) && (!anchor || anchorsOf(file).includes(anchor)) ? [] : `${page}: ${link}`;
    }),
  );
  expect(broken).toEqual([]);
});

test("the index leads to every page of the manual", () => {
  const index = readFileSync("docs/README.md", "utf8");
  const unlisted = readdirSync("docs").filter((name) => name.endsWith(".md") && !index.includes(`](${name}`));
  expect(unlisted).toEqual(["README.md"]);
});

test("every command and flag that the manual shows exists", () => {
  const commands = Object.values(import.meta.glob("../../src/cli/commands/*.ts", { eager: true }))
    .flatMap(Object.values)
    .filter((value) => value instanceof Command);
  // The architecture names spans that look like commands.
  const shown = pages
    .filter((page) => page !== "docs/architecture.md")
    .flatMap((page) => [
      ...readFileSync(page, "utf8").matchAll(/(?:^|`|npx )stripe-inbox ([a-z]+)((?:"[^"\n]*"|[^`#|"\n])*)/gm),
    ]);
  const wrong = shown.filter(([, name, rest]) => {
    const known = commands.find((command) => command.name() === name)?.options.map(({ long }) => long);
    const flags = rest.replace(/"[^"]*"|'[^']*'/g, "").match(/--[\w-]+/g) ?? [];
    return !known || flags.some((flag) => ![...known, "--config", "--help"].includes(flag));
  });
  expect(shown.length).toBeGreaterThan(50);
  expect(wrong.map(([line]) => line)).toEqual([]);
});
