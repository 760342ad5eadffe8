// Builds dist/ as ES modules, and dist/cjs/ for Jest and whatever else cannot load those.
// The source is joined into a few files, because a cold start pays for each file that it loads.
import { execSync } from "node:child_process";
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { build } from "rolldown";

/** Built in, since every process loads them. The declarations still need zod, so it is also a dependency. */
const BUILT_IN = ["zod", "p-limit", "yocto-queue", "fastest-levenshtein", "safe-stable-stringify"];

/** All that the main entry imports goes into one file. */
const CORE = { name: "core", test: /src[\\/]index\.ts$/ };

/** One other character makes V8 keep a whole file in two bytes for each. The declarations keep the doc comments. */
const ASCII_ONLY = { charset: "ascii", comments: { jsdoc: false } };

const { exports, bin } = JSON.parse(readFileSync("package.json", "utf8"));
const library = Object.values(exports).flatMap((entry) => entry.import ?? []);

function bundle(files, output) {
  const names = files.map((file) => /dist\/(.*)\.js$/.exec(file)[1]);
  return build({
    input: Object.fromEntries(names.map((name) => [name, `src/${name}.ts`])),
    platform: "node",
    external: (id) => /^[\w@][\w-]/.test(id) && !id.startsWith("src/") && !BUILT_IN.includes(id),
    output: { ...ASCII_ONLY, chunkFileNames: "shared/[name]-[hash].js", codeSplitting: { groups: [CORE] }, ...output },
  });
}

function licenceOf(name) {
  const folder = join("node_modules", name);
  const file = readdirSync(folder).find((one) => /^licen[cs]e/i.test(one));
  return `${name}\n\n${readFileSync(join(folder, file), "utf8")}`;
}

// npm builds again for each pack and each install of this folder. `.ci/run` builds once, and then names the folder here.
if (process.env.ALREADY_BUILT === process.cwd()) process.exit();

rmSync("dist", { recursive: true, force: true });
execSync("tsc -p tsconfig.build.json", { stdio: "inherit" });
for (const name of readdirSync("dist")) cpSync(join("dist", name), join("dist/cjs", name), { recursive: true });
writeFileSync("dist/cjs/package.json", '{ "type": "commonjs" }\n');
writeFileSync("dist/LICENSES.txt", BUILT_IN.map(licenceOf).join("\n\n"));

await bundle([...library, ...Object.values(bin)], { dir: "dist", format: "esm" });
await bundle(library, { dir: "dist/cjs", format: "cjs", dynamicImportInCjs: false });
