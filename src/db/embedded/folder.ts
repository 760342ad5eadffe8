import { existsSync } from "node:fs";
import { mkdir, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { InboxError } from "../../util/errors.js";
import { startBackend, type Backend } from "./backend.js";
import { findOwner, newSocketName, socketPath } from "./ownership.js";
import type { Session } from "./pool.js";
import { listen } from "./wire.js";

/** Opens the database in `folder`: as its owner if it has none, or else through the owner's socket. */
export async function openFolder(folder: string): Promise<Session> {
  await mkdir(folder, { recursive: true, mode: 0o700 }).catch((cause: unknown) => {
    throw new InboxError("missing_setting", "Set DATABASE_URL. The embedded database cannot be kept here", { cause });
  });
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

async function openData(path: string): Promise<Backend> {
  if (!existsSync(path)) {
    // Created under another name, so that a kill midway leaves no half of a database.
    const draft = `${path}.new`;
    await rm(draft, { recursive: true, force: true });
    await (await startBackend(draft)).close();
    await rename(draft, path);
  }
  return startBackend(path);
}
