import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, renameSync } from "node:fs";
import { join, resolve } from "node:path";

const root = resolve(import.meta.dirname, "../..");

/** Each is what `npm pack` made of a release. Under node_modules, it finds its dependencies. */
const RELEASES = ["0.1.0", "0.2.0"];

export const releaseFolder = (version) => join(root, `node_modules/.releases/v${version}`);

export const importRelease = (version, file = "index") => import(join(releaseFolder(version), `dist/${file}.js`));

/** Each appears whole and only once, since another test run may be reading it. */
export function unpackReleases() {
  mkdirSync(join(root, "node_modules/.releases"), { recursive: true });
  for (const version of RELEASES.filter((one) => !existsSync(releaseFolder(one)))) {
    const unpacked = mkdtempSync(`${releaseFolder(version)}-`);
    const packed = join(root, `test/releases/stripe-inbox-${version}.tgz`);
    execFileSync("tar", ["-xzf", packed, "-C", unpacked, "--strip-components=1"]);
    if (!existsSync(releaseFolder(version))) renameSync(unpacked, releaseFolder(version));
  }
}
