import { codeOf, InboxError } from "../util/errors.js";
import type { Database } from "./database.js";
import { storeEvents, type EventRow, type Stored } from "./events.js";
import { DATABASE_TIMEOUT_MS } from "./pools.js";

const MAX_WAITING = 2000;
const MAX_WAITING_BYTES = 32 * 2 ** 20;
const MIN_BATCH = 32;
const MAX_BATCH = 200;

interface Waiting {
  event: EventRow;
  resolve(stored: Stored): void;
  reject(error: unknown): void;
}

/** Keeps one write in flight. Events that arrive meanwhile go together in the next, so there is no timer to wait for. */
export class Batcher {
  readonly #waiting = new Set<Waiting>();
  #bytes = 0;
  #writing: Promise<void> | undefined;

  constructor(
    private readonly db: Database,
    private readonly handlerSet: string,
    private readonly ready: () => Promise<unknown>,
  ) {}

  /** Resolves once the event is committed. Rejects when that takes too long, or too many events wait. */
  store(event: EventRow): Promise<Stored> {
    if (this.#waiting.size >= MAX_WAITING || this.#bytes > MAX_WAITING_BYTES) {
      return Promise.reject(new InboxError("overloaded", "Too many deliveries are waiting for the database."));
    }
    let timer: NodeJS.Timeout;
    return new Promise<Stored>((resolve, reject) => {
      const waiting = { event, resolve, reject };
      timer = setTimeout(() => {
        this.#remove(waiting);
        reject(new InboxError("timeout", `The database did not answer within ${DATABASE_TIMEOUT_MS} ms.`));
      }, DATABASE_TIMEOUT_MS);
      this.#waiting.add(waiting);
      this.#bytes += event.bytes.length;
      this.#writing ??= this.#writeAll();
    }).finally(() => clearTimeout(timer));
  }

  async idle(): Promise<void> {
    await this.#writing;
  }

  async #writeAll(): Promise<void> {
    while (this.#waiting.size > 0) {
      try {
        await this.ready();
        // When many deliveries wait, each batch takes half of them. The database then writes one half while this
        // process answers the other.
        const half = Math.ceil(this.#waiting.size / 2);
        await this.#write(this.#take(Math.min(Math.max(half, MIN_BATCH), MAX_BATCH)));
      } catch (error) {
        for (const waiting of this.#take(Infinity)) waiting.reject(error);
      }
    }
    this.#writing = undefined;
  }

  async #write(batch: Waiting[]): Promise<void> {
    try {
      const results = await storeEvents(
        this.db,
        this.handlerSet,
        batch.map(({ event }) => event),
      );
      // The next write goes out first.
      setImmediate(() => results.forEach((stored, index) => batch[index]?.resolve(stored)));
    } catch (error) {
      if (batch.length > 1 && isCausedByARow(error)) for (const waiting of batch) await this.#write([waiting]);
      else for (const waiting of batch) waiting.reject(error);
    }
  }

  #take(limit: number): Waiting[] {
    const batch = [...this.#waiting].slice(0, limit);
    for (const waiting of batch) this.#remove(waiting);
    return batch;
  }

  #remove(waiting: Waiting): void {
    if (this.#waiting.delete(waiting)) this.#bytes -= waiting.event.bytes.length;
  }
}

/** SQLSTATE classes: bad data, a broken constraint, a deadlock, a limit exceeded, an error raised by a trigger. */
function isCausedByARow(error: unknown): boolean {
  return /^(22|23|40|54|P0)...$/.test(codeOf(error) ?? "");
}
