import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { link, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { connect } from "node:net";
import { join, relative } from "node:path";
import { codeOf } from "../../util/errors.js";

/*
 * Two processes on one PGlite folder silently lose rows, so one owns it. The owner is whoever listens on the socket
 * that the highest-numbered `owner-N` file names. A socket stops answering when its process dies, however it dies,
 * and the next process takes over by creating the next file, which only one can.
 */

export function newSocketName(): string {
  return `${randomBytes(6).toString("hex")}.sock`;
}

export function socketPath(folder: string, name: string): string {
  if (process.platform === "win32") return `\\\\.\\pipe\\stripe-inbox-${name}`;
  // A socket's path may have only about 100 bytes.
  const absolute = join(folder, name);
  return Buffer.byteLength(absolute) < 100 ? absolute : relative(process.cwd(), absolute);
}

/** Makes the process listening on `name` the owner, unless there is one. Returns the name of the owner's socket. */
export async function findOwner(folder: string, name: string): Promise<string> {
  const candidate = join(folder, `${name}.claim`);
  await writeFile(candidate, name);
  try {
    for (;;) {
      const terms = (await readdir(folder)).map((file) => Number(/^owner-(\d+)$/.exec(file)?.[1] ?? 0));
      const term = Math.max(0, ...terms);
      try {
        const owner = term > 0 ? await readFile(join(folder, `owner-${term}`), "utf8") : undefined;
        if (owner === name) {
          await sweep(
            folder,
            terms.filter((old) => old > 0 && old < term),
          );
          return name;
        }
        if (owner && (await answers(socketPath(folder, owner)))) return owner;
        await link(candidate, join(folder, `owner-${term + 1}`));
      } catch (error) {
        // Another process was quicker. Look again.
        if (codeOf(error) !== "EEXIST" && codeOf(error) !== "ENOENT") throw error;
      }
    }
  } finally {
    await rm(candidate, { force: true });
  }
}

export async function answers(path: string): Promise<boolean> {
  const socket = connect(path);
  try {
    await once(socket, "connect");
    return true;
  } catch (error) {
    if (codeOf(error) === "ECONNREFUSED" || codeOf(error) === "ENOENT") return false;
    throw error;
  } finally {
    socket.destroy();
  }
}

async function sweep(folder: string, terms: number[]): Promise<void> {
  for (const term of terms) {
    const file = join(folder, `owner-${term}`);
    const socket = await readFile(file, "utf8");
    if (socket && !(await answers(socketPath(folder, socket)))) await rm(join(folder, socket), { force: true });
    await rm(file, { force: true });
  }
}
