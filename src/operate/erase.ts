import type { Services } from "../app/services.js";
import type { Database } from "../db/database.js";
import { plural } from "../util/text.js";
import { eraseTraces, findAddresses, findGuestPurchases, findTraces, withoutSharedCustomers } from "./erase.sql.js";
import { findSubject, type Subject } from "./subject.sql.js";

/** What an erasure removes. */
export interface Erasure {
  subject: string;
  customers: string[];
  /** What they have bought with no customer, under the same email address. It is among the events, runs and copies. */
  guestPurchases: number;
  events: number;
  runs: number;
  copies: number;
  /** The unfinished runs and the missing payments, which are now never handled. */
  unfinished: number;
  /** Those that still run at Stripe. */
  subscriptions: number;
}

/** Finds all that is stored about a customer, a user or an email address and, if `act` is true, removes it. */
export async function erase({ db, monitor }: Services, customer: string, act: boolean): Promise<Erasure> {
  const subject = await withoutSharedCustomers(db, await findPerson(db, customer));
  const guest = await findGuestPurchases(db, await findAddresses(db, subject.customerIds));
  const found = { subject: subject.text, customers: subject.customerIds, guestPurchases: guest.count };
  const isKnown = subject.email || subject.customerIds.length + subject.objectIds.length > 0;
  const traces = isKnown && (await findTraces(db, subject, guest));
  if (!traces) return { ...found, events: 0, runs: 0, copies: 0, unfinished: 0, subscriptions: 0 };
  const { events, runs, copies, unfinished, subscriptions } = traces;
  if (act && unfinished > 0) {
    const message =
      `An erasure has ended ${unfinishedInWords(unfinished)}. If one was paid for, ` +
      `the customer has got nothing for it. \`stripe-inbox reconcile\` shows it as skipped.`;
    monitor.alerts.raise({ kind: "needs_attention", message }, "erasure");
  }
  if (act) await eraseTraces(db, traces);
  return { ...found, events: events.length, runs: runs.length, copies, unfinished, subscriptions };
}

/** An email address names the customers whose own it is, and not those whom it has only paid for. */
async function findPerson(db: Database, typed: string): Promise<Subject> {
  const subject = await findSubject(db, typed);
  if (!subject.email) return subject;
  const [user, addresses] = await Promise.all([findSubject(db, typed, false), findAddresses(db, subject.customerIds)]);
  const isOwn = (id: string): boolean =>
    user.customerIds.includes(id) || addresses.some((one) => one.customerId === id && one.email === subject.email);
  return { ...subject, customerIds: subject.customerIds.filter(isOwn) };
}

export function unfinishedInWords(count: number): string {
  return plural(count, "unfinished run or missing payment", "unfinished runs or missing payments");
}
