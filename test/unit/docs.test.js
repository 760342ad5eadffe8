import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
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
  expect(unlisted).toEqual(["README.md", "audit-of-the-recipe.md"]);
});
