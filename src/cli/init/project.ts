import { existsSync } from "node:fs";
import { readJson } from "../../util/files.js";
import { at, textAt } from "../../util/json.js";

/** What `init` needs to know of the project in the working directory. */
export interface Project {
  /** The major version that it asks for: Infinity if that is open, and undefined if it does not use the package. */
  versionOf(dependency: string): number | undefined;
  /** Where its code is. A file outside it would change what the build writes. */
  folder: "" | "src/";
  typed: boolean;
  isModule: boolean;
}

export function readProject(): Project {
  const manifest = existsSync("package.json") ? readJson("package.json").value : {};
  return {
    versionOf(name) {
      const range = textAt(manifest, "dependencies", name) ?? textAt(manifest, "devDependencies", name);
      return range === null ? undefined : Number(/^[~^]?(\d+)/.exec(range)?.[1] ?? Infinity);
    },
    folder: existsSync("src") ? "src/" : "",
    typed: existsSync("tsconfig.json"),
    isModule: at(manifest, "type") === "module",
  };
}
