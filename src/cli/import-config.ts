import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { posix, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { readText } from "../util/files.js";

/** Handlers import the application's code, which is written for its bundler. */
export async function importAsTheApplicationDoes<Exported>(file: string): Promise<Exported> {
  const { createJiti } = await import("jiti");
  const tsconfig = ["tsconfig.json", "jsconfig.json"].find(existsSync);
  // A tsconfig may have comments, so it is not parsed.
  const importSource = tsconfig && /^[^/\n]*"jsxImportSource":\s*"([^"]+)"/m.exec(readText(tsconfig))?.[1];
  return createJiti(file, {
    tsconfigPaths: tsconfig ? resolve(tsconfig) : false,
    jsx: { runtime: "automatic", importSource },
    alias: lentPackages(file),
    // Next.js provides this guard itself. The command is a server.
    virtualModules: { "server-only": {} },
  }).import<Exported>(file, { default: true });
}

/** A config file in a folder with no packages, as in the image, gets the command's own. */
function lentPackages(file: string): Record<string, string> {
  try {
    createRequire(file).resolve("stripe-inbox");
    return {};
  } catch {
    const { exports }: { exports: object } = createRequire(import.meta.url)("stripe-inbox/package.json");
    const names = [...Object.keys(exports).map((path) => posix.join("stripe-inbox", path)), "stripe"];
    return Object.fromEntries(names.map((name) => [name, fileURLToPath(import.meta.resolve(name))]));
  }
}
