import type { Services } from "../services.js";
import { eraseTraces, findCustomersOfAccount, findTraces } from "../store/erasure.js";
import { findSubject } from "../store/reports/subject.js";
import { InboxError } from "../util/errors.js";

/** What an erasure removes. */
export interface Erasure {
  subject: string;
  customers: string[];
  events: number;
  runs: number;
  copies: number;
  /** The runs that have not finished, and now never will. */
  unfinished: number;
  /** Those that still run at Stripe. */
  subscriptions: number;
}

/** Finds all that is stored about a customer id or an email address and, if `act` is true, removes it. */
export async function erase({ db }: Services, customer: string, act: boolean): Promise<Erasure> {
  const subject = await findSubject(db, customer);
  if (subject.text.startsWith("acct_")) subject.customerIds.push(...(await findCustomersOfAccount(db, subject.text)));
  const traces =
    (subject.email || subject.customerIds.length + subject.objectIds.length > 0) && (await findTraces(db, subject));
  if (!traces)
    throw new InboxError(
      "invalid_option",
      `Nothing is stored for a customer or user "${subject.text}". erase takes a customer's id, your own user id or an email address.`,
    );
  if (act) await eraseTraces(db, traces);
  const { events, runs, copies, unfinished, subscriptions } = traces;
  return {
    subject: subject.text,
    customers: subject.customerIds,
    events: events.length,
    runs: runs.length,
    copies,
    unfinished,
    subscriptions,
  };
}
