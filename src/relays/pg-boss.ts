import type { EventHandler } from "../routing/on.js";
import { asUuid, digest, storableJson } from "../util/text.js";
import { relay, type RelayOptions } from "./relay.js";

export interface PgBoss {
  send(
    queue: string,
    data: object,
    options: { id: string; db: { executeSql(text: string, values?: unknown[]): Promise<{ rows: never[] }> } },
  ): Promise<string | null>;
}

/**
 * A handler that enqueues each event in pg-boss, in the transaction that records it as done. pg-boss must use the
 * inbox's database. Its workers get the job at least once, under an id made from the event's. The queue must exist.
 *
 * @example
 * createInbox({ handlers: { jobs: toPgBoss(boss, "stripe") } });
 */
export function toPgBoss(boss: PgBoss, queue: string, options: RelayOptions = {}): EventHandler {
  return relay("toPgBoss()", options, ({ event, transaction }) =>
    transaction("enqueue", async (db) => {
      const id = asUuid(digest(event.id));
      const sent = await boss.send(queue, JSON.parse(storableJson(event)), {
        id,
        db: { executeSql: (text, values) => db.query<never>(text, values) },
      });
      if (sent === null)
        throw new Error(`pg-boss did not take the job. Does the policy of the queue "${queue}" allow more than one?`);
      return sent;
    }),
  );
}
