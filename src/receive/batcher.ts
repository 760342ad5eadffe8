import type { Database } from "../db/database.js";
import { DATABASE_TIMEOUT_MS } from "../db/pools.js";
import { codeOf, InboxError } from "../util/errors.js";
import { storeEvents, type EventRow, type Stored } from "./store.sql.js";

const MAX_WAITING = 2000;
const MAX_WAITING_BYTES = 32 * 2 ** 20;
const MIN_BATCH = 32;
const MAX_BATCH = 200;
const ROOM_BYTES = 2 ** 20;

interface Waiting {
  event: EventRow;
  resolve(stored: Stored): void;
  reject(error: unknown): void;
}

/** Keeps one write in flight. Events that arrive meanwhile go together in the next, so there is no timer. */
export class Batcher {
  /** Not a `Set`: V8 keeps what has passed through a long-lived one until its next full collection. */
  readonly #waiting: Waiting[] = [];
  #bytes = 0;
  /** Each batch is put together here. A new buffer for each would set off several full collections a second. */
  #room: Buffer | undefined;
  #writing: Promise<void> | undefined;

  constructor(
    private readonly db: Database,
    private readonly handlerSet: string,
    private readonly ready: () => Promise<unknown>,
  ) {}

  /** Resolves once the event is committed. Rejects when that takes too long, or too many events wait. */
  store(event: EventRow): Promise<Stored> {
    if (this.#waiting.length >= MAX_WAITING || this.#bytes > MAX_WAITING_BYTES) {
      return Promise.reject(new InboxError("overloaded", "Too many deliveries are waiting for the database."));
    }
    let timer: NodeJS.Timeout;
    return new Promise<Stored>((resolve, reject) => {
      const waiting = { event, resolve, reject };
      timer = setTimeout(() => {
        if (this.#waiting.includes(waiting)) this.#take(1, this.#waiting.indexOf(waiting));
        reject(new InboxError("timeout", `The database did not answer within ${DATABASE_TIMEOUT_MS} ms.`));
      }, DATABASE_TIMEOUT_MS);
      this.#waiting.push(waiting);
      this.#bytes += event.bytes.length;
      this.#writing ??= this.#writeAll();
    }).finally(() => clearTimeout(timer));
  }

  async idle(): Promise<void> {
    await this.#writing;
  }

  async #writeAll(): Promise<void> {
    while (this.#waiting.length > 0) {
      try {
        await this.ready();
        // When many deliveries wait, each batch takes half of them. The database then writes one half while this
        // process answers the other.
        const half = Math.ceil(this.#waiting.length / 2);
        await this.#write(this.#take(Math.min(Math.max(half, MIN_BATCH), MAX_BATCH)));
      } catch (error) {
        for (const waiting of this.#take(Infinity)) waiting.reject(error);
      }
    }
    this.#writing = undefined;
  }

  async #write(batch: Waiting[]): Promise<void> {
    try {
      const events = batch.map(({ event }) => event);
      const room = batch.length > 1 ? (this.#room ??= Buffer.alloc(ROOM_BYTES)) : undefined;
      const results = await storeEvents(this.db, this.handlerSet, events, room);
      // The next write goes out first.
      setImmediate(() => results.forEach((stored, index) => batch[index]?.resolve(stored)));
    } catch (error) {
      if (batch.length > 1 && isCausedByARow(error)) for (const waiting of batch) await this.#write([waiting]);
      else for (const waiting of batch) waiting.reject(error);
    }
  }

  #take(count: number, from = 0): Waiting[] {
    const taken = this.#waiting.splice(from, count);
    for (const { event } of taken) this.#bytes -= event.bytes.length;
    return taken;
  }
}

/** SQLSTATE classes: bad data, a broken constraint, a deadlock, a limit exceeded, an error raised by a trigger. */
function isCausedByARow(error: unknown): boolean {
  return /^(22|23|40|54|P0)...$/.test(codeOf(error) ?? "");
}
