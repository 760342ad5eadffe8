import { execFileSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { join, resolve } from "node:path";

const root = resolve(import.meta.dirname, "../..");

/** Each is what `npm pack` made of a release. Under node_modules, it finds its dependencies. */
const RELEASES = ["0.1.0", "0.2.0"];

export const releaseFolder = (version) => join(root, `node_modules/.releases/${version}`);

export const importRelease = (version, file = "index") => import(join(releaseFolder(version), `dist/${file}.js`));

export function unpackReleases() {
  for (const version of RELEASES) {
    mkdirSync(releaseFolder(version), { recursive: true });
    const packed = join(root, `test/releases/stripe-inbox-${version}.tgz`);
    execFileSync("tar", ["-xzf", packed, "-C", releaseFolder(version), "--strip-components=1"]);
  }
}
