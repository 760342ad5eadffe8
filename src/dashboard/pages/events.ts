import { html } from "hono/html";
import { EVENT_STATES, findEvents, leftOutOf, type StoredEvent } from "../../operate/events.sql.js";
import { statusOfEvent } from "../../operate/in-words.js";
import { searchSubject } from "../../operate/subject.sql.js";
import { amountMovedBy } from "../../stripe/money.js";
import { moneyOfSubject } from "../entries.js";
import type { Html, Page, View } from "../layout.js";
import { neverArrived } from "../never-arrived.js";
import { badge, customerUrl, dayIn, empty, eventUrl, exactly } from "../pieces.js";

const PAGE_SIZE = 50;
const STATE_NAMES = { dead: "With a dead run", waiting: "With an unfinished run", recovered: "Recovered" };

export async function eventsPage(view: View): Promise<Page> {
  const { inbox, query } = view;
  const [q, type, before] = ["q", "type", "before"].map((name) => query.get(name)?.trim() || undefined);
  const state = EVENT_STATES.find((name) => name === query.get("state"));
  const [since, until] = [dayIn(query, "from"), dayIn(query, "to", 1)];
  const byHappening = query.get("by") === "happened";
  const subject = q === undefined ? undefined : await searchSubject(inbox.db, q);

  const filter = { subject, type, state, since, until, byHappening, before, limit: PAGE_SIZE + 1 };
  const [found, leftOut, missing] = await Promise.all([
    findEvents(inbox.db, filter),
    leftOutOf(inbox.db, filter),
    subject && !before ? neverArrived(view, subject) : undefined,
  ]);
  const events = found.slice(0, PAGE_SIZE);
  const nothing = [q, type, state, since, until, before].some(Boolean)
    ? empty(
        "No stored event matches",
        "Search takes a whole Stripe id, your user id, a client_reference_id, or the start of an email address. " +
          "Check the filters, and that this is the right mode.",
      )
    : empty(
        "No events yet",
        html`They appear here as they arrive.
          Try <code>stripe trigger invoice.paid</code>, or <code>stripe-inbox send invoice.paid</code>.`,
      );

  const timelineLink = (id: string, index: number): Html =>
    html`<a class="button ${index === 0 && "end"}" href="${customerUrl(view, id)}">Timeline of ${id}</a>`;
  const older = html`<a class="button end" rel="next" href="${pageUrl(view, events.at(-1)?.id)}">Older</a>`;
  const content = html`
    <div class="row">
      <h1>${subject ? `Events for ${subject.text}` : "Events"}</h1>
      ${subject?.customerIds.slice(0, 5).map(timelineLink)}
    </div>
    ${missing}
    ${subject && !before && (await moneyOfSubject(view, subject))}
    ${filters(view)}
    ${leftOut && html`<p class="notice warning">${leftOut} See the <a href="${view.base}/">overview</a>.</p>`}
    <div class="card">${events.length > 0 ? table(view, events) : nothing}</div>
    <nav class="row" aria-label="Pages">
      ${before && html`<a class="button" href="${pageUrl(view)}">Newest</a>`}
      ${found.length > PAGE_SIZE && older}
    </nav>`;
  return { title: "Events", section: "Events", content };
}

function filters({ base, query }: View): Html {
  return html`<form class="row filters" action="${base}/events">
    ${query.get("q") && html`<input type="hidden" name="q" value="${query.get("q")}">`}
    <label>
      <small>Type</small><input name="type" value="${query.get("type")}" placeholder="invoice" autocapitalize="none">
    </label>
    <label><small>Show</small><select name="state">
      <option value="">All</option>
      ${EVENT_STATES.map(
        (state) =>
          html`<option value="${state}" ${query.get("state") === state && "selected"}>${STATE_NAMES[state]}</option>`,
      )}
    </select></label>
    <label><small>Days go by</small><select name="by">
      <option value="">When it was received</option>
      <option value="happened" ${query.get("by") === "happened" && "selected"}>When it happened</option>
    </select></label>
    <label><small>From (UTC)</small><input type="date" name="from" value="${query.get("from")}"></label>
    <label><small>To</small><input type="date" name="to" value="${query.get("to")}"></label>
    <button>Filter</button>
  </form>`;
}

function table(view: View, events: StoredEvent[]): Html {
  const customer = ({ customerId, email }: StoredEvent): Html | string | null =>
    customerId
      ? html`<a href="${customerUrl(view, customerId)}">${email ?? html`<span class="id">${customerId}</span>`}</a>`
      : email;
  return html`<table>
    <thead><tr>
      <th>Event</th><th>Status</th><th>Customer</th>
      <th class="right">Amount</th><th class="right">Happened</th><th class="right">Received</th>
    </tr></thead>
    <tbody>${events.map(
      (event) => html`<tr>
        <td>
          <a class="strong" href="${eventUrl(view, event.id)}">${event.type}</a>
          <span class="id muted">${event.id}</span>
        </td>
        <td>${badge(statusOfEvent(event))} ${event.source === "recovery" && badge("recovered")}</td>
        <td>${customer(event)}</td>
        <td class="right">${amountMovedBy(JSON.parse(event.body))}</td>
        <td class="right muted" data-label="Happened">${exactly(event.createdAt)}</td>
        <td class="right muted" data-label="Received">${exactly(event.receivedAt)}</td>
      </tr>`,
    )}</tbody>
  </table>`;
}

function pageUrl({ base, query }: View, before?: string): string {
  const kept = [...query].filter(([name, value]) => name !== "before" && name !== "ask" && value !== "");
  return `${base}/events?${new URLSearchParams(before ? [...kept, ["before", before]] : kept).toString()}`;
}
