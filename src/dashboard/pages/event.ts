import { html } from "hono/html";
import { readEnvelope } from "../../events/envelope.js";
import { changesOf, type Change } from "../../operate/changes.js";
import { headlineOf, maskedEvent, statusOfEvent } from "../../operate/in-words.js";
import { lookUpEvent, type EventReport } from "../../operate/lookup.js";
import { findSubject } from "../../operate/subject.sql.js";
import { refreshesFor } from "../../routing/runs-for-event.js";
import { amountMovedBy } from "../../stripe/money.js";
import { textAt } from "../../util/json.js";
import { plural } from "../../util/text.js";
import { utc } from "../../util/time.js";
import type { Html, Page, View } from "../layout.js";
import { neverArrived } from "../never-arrived.js";
import { badge, card, customerUrl, empty, eventUrl, facts, messagePage, searchLink, stripeLink } from "../pieces.js";
import { runList } from "../runs.js";

export async function eventPage(view: View, id: string): Promise<Page> {
  const story = await lookUpEvent(view.inbox.db, id);
  if (!story) {
    const missing = await neverArrived(view, await findSubject(view.inbox.db, id));
    const advice = "It never arrived, belongs to the other mode, or has been pruned or erased.";
    return messagePage(view, 404, "This event is not stored", advice, missing);
  }

  const { event, runs } = story;
  const payload = maskedEvent(event);
  const changes = changesOf(payload);
  const back = `events/${encodeURIComponent(id)}`;
  const json = html`<div class="pad"><pre tabindex="0">${JSON.stringify(payload, null, 2)}</pre></div>`;
  const content = html`
    <div class="row">
      <div>
        <div class="row"><h1>${event.type}</h1>${badge(statusOfEvent(event))}</div>
        <p>${headlineOf(payload)}</p><span class="id muted">${event.id}</span>
      </div>
      ${stripeLink(view, event.account, "events", event.id)}
    </div>
    <div class="columns">
      <div class="stack">
        ${card("Runs", runs.length > 0 ? runList(view, runs, back, id) : whyNoRuns(view, story))}
        ${changes.length > 0 && card("What changed", changeTable(changes))}
        ${card("Payload", json, "Secrets are masked")}
      </div>
      ${card("Details", html`<div class="pad">${details(view, story, textAt(payload, "api_version"))}</div>`)}
    </div>`;
  return { title: event.type, section: "Events", content };
}

function whyNoRuns(view: View, { event: { twinOf, body } }: EventReport): Html {
  if (twinOf)
    return empty(
      "A twin gets no run",
      html`Stripe reported this change twice. See <a href="${eventUrl(view, twinOf)}">the first event</a>.`,
    );
  const envelope = readEnvelope(body);
  const refreshes = envelope ? refreshesFor(view.inbox.registry, envelope) : [];
  const other = refreshes.find(({ target }) => target.id !== envelope?.objectId)?.target;
  return other
    ? empty(
        "No run of its own",
        html`Events that change one ${other.kind} share their runs. See those of ${searchLink(view, other.id)}.`,
      )
    : empty(
        "No handler took this event",
        html`None matched its type when it arrived. After adding one, use <code>stripe-inbox replay</code>.`,
      );
}

function details(view: View, { event, twins }: EventReport, apiVersion: string | null): Html {
  const deliveries = plural(event.deliveries, "delivery", "deliveries");
  return facts({
    Amount: amountMovedBy(JSON.parse(event.body)),
    Email: event.email,
    Customer:
      event.customerId && html`<a class="id" href="${customerUrl(view, event.customerId)}">${event.customerId}</a>`,
    Object: event.objectId && searchLink(view, event.objectId),
    Account: event.account,
    Happened: utc(event.createdAt),
    Received: utc(event.receivedAt),
    "Came by":
      event.source === "recovery"
        ? html`${badge("recovered")} ${event.deliveries > 0 && `and then ${deliveries}`}`
        : deliveries,
    "Last delivery": event.lastDeliveredAt && utc(event.lastDeliveredAt),
    Twins: twins.length > 0 && twins.map((id) => html`<div><a class="id" href="${eventUrl(view, id)}">${id}</a></div>`),
    "API version": apiVersion,
  });
}

function changeTable(changes: Change[]): Html {
  return html`<table>
    <thead><tr><th>Field</th><th>Before</th><th>After</th></tr></thead>
    <tbody>${changes.map(
      ({ field, before, after }) => html`<tr>
        <td class="id">${field}</td>
        <td class="id muted" data-label="Before">${before}</td>
        <td class="id" data-label="After">${after}</td>
      </tr>`,
    )}</tbody>
  </table>`;
}
