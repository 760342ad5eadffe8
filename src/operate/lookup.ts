import type { Database } from "../db/database.js";
import { readEnvelope } from "../events/envelope.js";
import { isWorthShowing } from "../routing/worth-showing.js";
import { storable } from "../util/text.js";
import { inOrderOfHappening } from "./event-order.js";
import { findEvents, latestEvents, twinsOf, type StoredEvent } from "./events.sql.js";
import { findRuns, runsOfSubject, type RunDetail } from "./runs.sql.js";
import { copiesOf, type CopySummary, type Subject } from "./subject.sql.js";

export interface EventReport {
  event: StoredEvent;
  twins: string[];
  runs: RunDetail[];
}

export async function lookUpEvent(db: Database, id: string): Promise<EventReport | null> {
  const found = await findEvents(db, {
    subject: { text: storable(id), email: null, customerIds: [], objectIds: [] },
    limit: 1,
  });
  const event = found.find((candidate) => candidate.id === id);
  if (!event) return null;
  const runIds = event.runs.map((run) => run.id);
  const [twins, runs] = await Promise.all([twinsOf(db, id), findRuns(db, runIds)]);
  return { event, twins, runs };
}

export interface SubjectReport {
  /** What happened last comes first. */
  events: StoredEvent[];
  /** Older events may be left out. */
  isCut: boolean;
  copies: CopySummary[];
  /** Those that are not done, and the latest of each handler that follows those copies. */
  runs: RunDetail[];
}

export async function lookUpSubject(db: Database, subject: Subject, limit: number): Promise<SubjectReport> {
  const [copies, latest] = await Promise.all([copiesOf(db, subject), latestEvents(db, subject, limit)]);
  const envelopes = latest.flatMap((stored) => {
    const envelope = readEnvelope(stored.body);
    return envelope ? { ...envelope, stored } : [];
  });
  const oldestFirst = inOrderOfHappening(envelopes).map(({ stored }) => stored);
  const events = oldestFirst.slice(-limit).reverse();
  const notDone = events.flatMap((event) => event.runs.flatMap(({ id, state }) => (state === "done" ? [] : id)));
  const copied = copies.map(({ id }) => id);
  const runs = await findRuns(db, [...notDone, ...(await runsOfSubject(db, subject, copied))]);
  return { events, isCut: latest.length >= limit, copies, runs: runs.filter(isWorthShowing) };
}
