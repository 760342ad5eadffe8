import type { Services } from "../app/services.js";
import { runOfChore } from "../queue/chores.sql.js";
import { queueRuns } from "../queue/queue.sql.js";
import { PRIORITY } from "../queue/run.js";
import { ANY_CODE, PAGER } from "../routing/chores.js";
import { ENTITLEMENTS, type Kind } from "../stripe/kinds.js";
import { isTooDeepToList } from "../stripe/listing.js";
import { priorityOfBurst } from "./pages.sql.js";

const LOOK_EVERY_MS = 1000;
/** Stripe lists these only by customer. */
const UNLISTED: Kind[] = [ENTITLEMENTS, "payment_method"];

/** Makes a function for refreshes to call as they start. It queues a pager where many of their kind are waiting. */
export function burstWatcher({ db, reader, newRuns }: Services): (kind: Kind, account: string | null) => Promise<void> {
  const lookedAt = new Map<Kind, number>();
  return async (kind, account) => {
    if (UNLISTED.includes(kind) || isTooDeepToList(reader.expansionsOf(kind))) return;
    if (Math.abs(Date.now() - (lookedAt.get(kind) ?? 0)) < LOOK_EVERY_MS) return;
    lookedAt.set(kind, Date.now());
    if ((await priorityOfBurst(db, { kind, account })) === null) return;
    const pager = runOfChore({ handler: PAGER, topic: ANY_CODE, kind, account });
    await queueRuns(db, [{ ...pager, priority: PRIORITY.awaited }]);
    newRuns.ring();
  };
}
