import type { Services } from "../app/services.js";
import { endChore, renewChore, takeChore } from "./chores.sql.js";
import { repeat } from "../util/async.js";
import { InboxError } from "../util/errors.js";
import { describeError } from "../util/text.js";

interface Chore {
  name: string;
  /** It is due when it last ended this long ago. */
  everyMs: number;
  signal?: AbortSignal;
}

/** Does work that one process at a time should do. Resolves to its count, or to null if it is held or not due. */
export async function doChore(
  { db, settings: { leaseMs } }: Services,
  chore: Chore,
  work: (signal: AbortSignal) => Promise<number>,
): Promise<number | null> {
  const { name, everyMs } = chore;
  const token = await takeChore(db, name, everyMs, leaseMs);
  if (!token) return null;

  const lost = new AbortController();
  const signal = chore.signal ? AbortSignal.any([lost.signal, chore.signal]) : lost.signal;
  const renew = async (): Promise<void> => {
    if (!(await renewChore(db, token, leaseMs)))
      lost.abort(new InboxError("chore_lost", `Another process has taken over the ${name}.`));
  };
  const stopRenewing = repeat(leaseMs / 3, renew, () => {});
  try {
    const count = await work(signal).finally(stopRenewing);
    await endChore(db, token, count, null);
    return count;
  } catch (error) {
    await (signal.aborted ? renewChore(db, token, 0) : endChore(db, token, null, describeError(error)));
    throw error;
  }
}
