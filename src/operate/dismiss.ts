import type { Services } from "../app/services.js";
import { InboxError } from "../util/errors.js";
import { dismissPayments, dismissRuns, findDismissable, type Dismissal } from "./dismiss.sql.js";
import { handlingsOf, needsPerson } from "./money.sql.js";

export const MAX_REASON_LENGTH = 500;

/** Puts on record that a dead run, one that waits for its user, or a missing payment needs nothing more. */
export async function dismiss({ db, monitor, newRuns }: Services, given: Dismissal): Promise<number> {
  const asked = { ...given, id: given.id.trim(), reason: given.reason.trim() };
  if (asked.reason === "" || asked.reason.length > MAX_REASON_LENGTH)
    throw new InboxError(
      "invalid_option",
      `Give a reason, of up to ${MAX_REASON_LENGTH} characters. It stays on record.`,
    );

  const runs = await findDismissable(db, asked);
  const missing = (await dismissPayments(db, asked, runs)).filter((runId) => runId === null);
  await dismissRuns(db, runs, asked.reason);
  const dismissed = runs.length + missing.length;
  newRuns.ring();
  if (dismissed > 0)
    monitor.log.info({ id: asked.id, handler: asked.handler, dismissed }, `dismissed ${dismissed} of ${asked.id}`);
  return dismissed;
}

/** The same for a payment or movement, and each of its handlers that needs a person. */
export async function dismissPayment(services: Services, subject: string, reason: string): Promise<number> {
  let dismissed = 0;
  for (const { id, handler } of (await handlingsOf(services.db, [subject])).filter(needsPerson))
    dismissed += await dismiss(services, { id, handler, reason });
  return dismissed;
}
