import { existsSync } from "node:fs";
import { mkdir, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { PGlite } from "@electric-sql/pglite";
import { findOwner, newSocketName, socketPath } from "./ownership.js";
import type { Session } from "./pool.js";
import { listen } from "./wire.js";

/** Opens the database in `folder`: as its owner if it has none, or else through the owner's socket. */
export async function openFolder(folder: string): Promise<Session> {
  await mkdir(folder, { recursive: true, mode: 0o700 });
  await writeFile(join(folder, ".gitignore"), "*\n");

  const name = newSocketName();
  const server = await listen(socketPath(folder, name));
  try {
    const owner = await findOwner(folder, name);
    const path = (): string => socketPath(folder, owner);
    if (owner !== name) {
      await server.close();
      return { path, close: async () => {} };
    }
    const backend = await openData(join(folder, "data"));
    server.serve(backend);
    return { path, close: () => server.close(() => backend.close()) };
  } catch (error) {
    await server.close();
    throw error;
  }
}

/** Without a path, the database lives in memory. */
export async function startBackend(path?: string): Promise<PGlite> {
  // Loaded only when used, and never bundled: it finds its WebAssembly files beside itself.
  const { PGlite } = await import(/* webpackIgnore: true */ /* turbopackIgnore: true */ "@electric-sql/pglite");
  return PGlite.create({ dataDir: path });
}

async function openData(path: string): Promise<PGlite> {
  if (!existsSync(path)) {
    // Created under another name, so that a kill midway leaves no half of a database.
    const draft = `${path}.new`;
    await rm(draft, { recursive: true, force: true });
    await (await startBackend(draft)).close();
    await rename(draft, path);
  }
  return startBackend(path);
}
