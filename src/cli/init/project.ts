import { existsSync } from "node:fs";
import { at } from "../../util/json.js";
import { readJson } from "../files.js";

/** What `init` needs to know of the project in the working directory. */
export interface Project {
  uses(dependency: string): boolean;
  /** Of the files to write. */
  extension: "ts" | "js" | "mjs";
  commonJs: boolean;
}

export function readProject(): Project {
  const manifest = existsSync("package.json") ? readJson("package.json").value : {};
  const isModule = at(manifest, "type") === "module";
  const typed = existsSync("tsconfig.json");
  return {
    uses: (name) => ["dependencies", "devDependencies"].some((list) => at(manifest, list, name) !== undefined),
    extension: typed ? "ts" : isModule ? "js" : "mjs",
    commonJs: !typed && !isModule,
  };
}
