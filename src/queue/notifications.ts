import { setTimeout as sleep } from "node:timers/promises";
import type { Database } from "../db/database.js";
import { listen, notify } from "../db/notifications.sql.js";
import { repeat } from "../util/async.js";

// A notification only saves a worker the wait for its next poll. So one that fails or is lost is no error.
// Where the inbox has only one connection, that is left to the work itself.

const BETWEEN_NOTIFICATIONS_MS = 20;
const LISTEN_AGAIN_MS = 1000;

/** Tells the workers of other processes that there are new runs. In a burst, many deliveries share a notification. */
export class Notifier {
  #due = false;
  #sending: Promise<void> | undefined;

  constructor(private readonly db: Database) {}

  send(): void {
    if (this.db.shared) return;
    this.#due = true;
    this.#sending ??= this.#sendWhileDue();
  }

  async idle(): Promise<void> {
    await this.#sending;
  }

  async #sendWhileDue(): Promise<void> {
    while (this.#due) {
      this.#due = false;
      await notify(this.db).catch(() => {});
      await sleep(BETWEEN_NOTIFICATIONS_MS);
    }
    this.#sending = undefined;
  }
}

/**
 * Keeps one of the inbox's own connections listening, until the returned function is called. That connection goes
 * back to its pool and serves statements as before, so listening takes no extra one.
 */
export function keepListening(db: Database, heard: () => void): () => Promise<void> {
  let listening = false;
  const listenIfNone = async (): Promise<void> => {
    if (listening || db.shared) return;
    await db.withOwnClient(async (client) => {
      await listen(db, client, heard);
      listening = true;
      client.once("end", () => (listening = false));
    });
  };
  return repeat(LISTEN_AGAIN_MS, listenIfNone, () => {});
}
