import { html } from "hono/html";
import type { StoredEvent } from "../../operate/events.sql.js";
import { headlineOf, maskedEvent, stateOf, statusOfEvent, statusOfRun } from "../../operate/in-words.js";
import { lookUpSubject } from "../../operate/lookup.js";
import type { RunDetail } from "../../operate/runs.sql.js";
import { findSubject, type CopySummary } from "../../operate/subject.sql.js";
import { endedWell } from "../../queue/run.js";
import { REFRESH } from "../../routing/refreshes.js";
import { isWorthShowing } from "../../routing/worth-showing.js";
import { amountMovedBy } from "../../stripe/money.js";
import { textAt } from "../../util/json.js";
import { moneyOfSubject } from "../entries.js";
import type { Html, Page, View } from "../layout.js";
import { neverArrived } from "../never-arrived.js";
import { ago, badge, card, empty, eventUrl, exactly, facts, handlerName, searchLink, stripeLink } from "../pieces.js";
import { runList } from "../runs.js";

const TIMELINE_LENGTH = 100;

export async function customerPage(view: View, id: string): Promise<Page> {
  const { inbox } = view;
  const subject = await findSubject(inbox.db, id);
  const [{ events, isCut, copies, runs }, missing] = await Promise.all([
    lookUpSubject(inbox.db, subject, TIMELINE_LENGTH),
    neverArrived(view, subject),
  ]);
  const customer = copies.find(({ kind }) => kind === "customer")?.data;
  const email = textAt(customer, "email") ?? events.find((event) => event.email)?.email;
  const title = textAt(customer, "name") ?? email ?? id;
  const unfinished = runs.filter(({ state }) => !endedWell(state));

  const noCopies = html`<p class="pad muted">
    The copy has nothing of this customer's. Name kinds such as <code>subscription</code> in the <code>mirror</code>
    option, and run <code>stripe-inbox backfill</code>.
  </p>`;
  const states = html`<ul class="list">${copies.map((copy) => state(view, copy, runs))}</ul>`;
  const reach = isCut ? html`The latest. See all for ${searchLink(view, id)}` : "Newest first";
  const content = html`
    <div class="row">
      <div><h1>${title}</h1><span class="muted">${email !== title && email} <span class="id">${id}</span></span></div>
      ${stripeLink(view, events[0]?.account ?? null, "customers", id)}
    </div>
    ${missing}
    ${unfinished.length > 0 && card("Not finished", runList(view, unfinished, `customers/${encodeURIComponent(id)}`))}
    ${await moneyOfSubject(view, subject)}
    <div class="columns side-first">
      ${card("Current state", copies.length > 0 ? states : noCopies)}
      ${card("Timeline", timeline(view, events), reach)}
    </div>`;
  return { title, section: "Events", content };
}

function timeline(view: View, events: StoredEvent[]): Html {
  if (events.length === 0)
    return empty(
      "No events",
      "None has arrived for this customer, or they have been pruned or erased. Is this the right mode?",
    );
  return html`<ol class="timeline">${events.map((event) => {
    const payload = maskedEvent(event);
    const status = statusOfEvent(event);
    const runs = event.runs
      .filter((run) => run.handler !== REFRESH && isWorthShowing(run))
      .map((run) => `${run.handler}: ${statusOfRun(run)}`);
    const details = [event.type, amountMovedBy(payload), textAt(payload, "data", "object", "status"), ...runs];
    return html`<li class="${status}">
      <div class="row">
        <a class="strong" href="${eventUrl(view, event.id)}">${headlineOf(payload)}</a>
        ${status !== "stored" && badge(status)}<small class="end">${exactly(event.createdAt)}</small>
      </div>
      <small>${details.filter(Boolean).join(" · ")}</small>
    </li>`;
  })}</ol>`;
}

function state(view: View, copy: CopySummary, runs: RunDetail[]): Html {
  const latest = new Map(runs.filter(({ objectId }) => objectId === copy.id).map((run) => [run.handler, run]));
  const handled = [...latest.values()].map(
    (run) => html`<div>${handlerName(run.handler)} ${badge(statusOfRun(run))}</div>`,
  );
  return html`<li class="stack tight">
    <div>
      <div class="row"><h3>${copy.kind}</h3><small class="end">read ${ago(copy.fetchedAt)}</small></div>
      ${searchLink(view, copy.id)}
    </div>
    ${facts({ ...stateOf(copy), Handlers: handled.length > 0 && handled })}
  </li>`;
}
