import { isWorthShowing } from "../handlers/refreshes.js";
import type { Database } from "../store/database.js";
import { findEvents, twinsOf, type StoredEvent } from "../store/reports/events.js";
import { findRuns, type RunDetail } from "../store/reports/runs.js";
import { copiesOf, type CopySummary, type Subject } from "../store/reports/subject.js";
import { storable } from "../util/text.js";

export interface EventReport {
  event: StoredEvent;
  twins: string[];
  /** Its own runs, and the latest about its object: a refresh can serve several events. */
  runs: RunDetail[];
}

export async function lookUpEvent(db: Database, id: string): Promise<EventReport | null> {
  const found = await findEvents(db, {
    subject: { text: storable(id), email: null, customerIds: [], objectIds: [] },
    limit: 1,
  });
  const event = found.find((candidate) => candidate.id === id);
  if (!event) return null;
  const [twins, runs] = await Promise.all([
    twinsOf(db, id),
    findRuns(db, [id], event.objectId ? [event.objectId] : []),
  ]);
  return { event, twins, runs };
}

export interface SubjectReport {
  /** Newest first. */
  events: StoredEvent[];
  copies: CopySummary[];
  /** The latest run of each handler that follows those copies, and the runs of events that did not all end done. */
  runs: RunDetail[];
}

export async function lookUpSubject(db: Database, subject: Subject, limit: number): Promise<SubjectReport> {
  const [events, copies] = await Promise.all([findEvents(db, { subject, limit }), copiesOf(db, subject)]);
  const runs = await findRuns(
    db,
    events.filter((event) => event.runs.some(({ state }) => state !== "done")).map(({ id }) => id),
    copies.map(({ id }) => id),
  );
  return { events, copies, runs: runs.filter(isWorthShowing) };
}

export { EVENT_STATES, findEvents, type EventFilter, type StoredEvent } from "../store/reports/events.js";
export { failureGroups, type FailureGroup } from "../store/reports/failures.js";
export { allRuns, type RunDetail, type RunSummary } from "../store/reports/runs.js";
export { findSubject, type CopySummary } from "../store/reports/subject.js";
export { endedWell } from "../store/runs.js";
