import { existsSync, readdirSync } from "node:fs";
import { posix } from "node:path";
import { readJson } from "../../util/files.js";
import { at, textAt } from "../../util/json.js";

/** What `init` needs to know of the project in the working directory. */
export interface Project {
  /** The major version that it asks for: Infinity if that is open, and undefined if it does not use the package. */
  versionOf: (dependency: string) => number | undefined;
  uses: (dependency: string) => boolean;
  /** Where its code is. A file outside it would change what the build writes. */
  folder: "" | "src/";
  typed: boolean;
  isModule: boolean;
}

export function readProject(): Project {
  const manifest = existsSync("package.json") ? readJson("package.json").value : {};
  const rangeOf = (name: string) => textAt(manifest, "dependencies", name) ?? textAt(manifest, "devDependencies", name);
  return {
    uses: (name) => rangeOf(name) !== null,
    versionOf(name) {
      const range = rangeOf(name);
      return range === null ? undefined : Number(/^[~^]?(\d+)/.exec(range)?.[1] ?? Infinity);
    },
    folder: existsSync("src") ? "src/" : "",
    typed: existsSync("tsconfig.json"),
    isModule: at(manifest, "type") === "module",
  };
}

const NOT_SOURCE =
  /^(\..*|node_modules|dist|build|out|public|generated|migrations|scripts|examples?|(__)?tests?(__)?)$/;

/** The project's own code, as deep as a database client usually is. */
export function sourceFiles(folder = ".", depth = 3): string[] {
  return readdirSync(folder, { withFileTypes: true }).flatMap((entry) => {
    const path = posix.join(folder, entry.name);
    if (entry.isDirectory()) return depth > 0 && !NOT_SOURCE.test(entry.name) ? sourceFiles(path, depth - 1) : [];
    return entry.isFile() && /(?<!\.(test|spec|d|min))\.(ts|js|mjs|cjs)$/.test(path) ? [path] : [];
  });
}
