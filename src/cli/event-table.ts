import type { StoredEvent } from "../operate/events.sql.js";
import { statusOfEvent } from "../operate/in-words.js";
import { amountMovedBy } from "../stripe/money.js";
import { printTable } from "./output.js";

export const EVENT_COLUMNS = ["received", "event", "type", "status", "customer", "amount"];

export function eventRow(event: StoredEvent) {
  return [
    event.receivedAt,
    event.id,
    event.type,
    statusOfEvent(event),
    event.customerId ?? event.email,
    amountMovedBy(JSON.parse(event.body)),
  ];
}

export function printEvents(events: StoredEvent[]): void {
  printTable(EVENT_COLUMNS, events.map(eventRow));
}

/** For `--json`. The body is left out, since it may hold secrets. */
export function eventSummary(event: StoredEvent): object {
  const { body: _, ...summary } = event;
  return { ...summary, status: statusOfEvent(event) };
}
