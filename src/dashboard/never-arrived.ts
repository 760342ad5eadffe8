import { html } from "hono/html";
import { findNeverArrived } from "../operate/never-arrived.js";
import type { Subject } from "../operate/subject.sql.js";
import { plural } from "../util/text.js";
import type { Html, View } from "./layout.js";
import { ago, badge, card } from "./pieces.js";

/** A page waits only this long for Stripe, unless a person has asked it to. */
const QUICK_MS = 500;

/** What Stripe says is missing from a search. */
export async function neverArrived({ inbox, query }: View, subject: Subject): Promise<Html> {
  const patient = query.has("ask");
  const found = await findNeverArrived(inbox, subject, patient ? undefined : QUICK_MS);
  if (found?.error && !patient) {
    const again = new URLSearchParams([...query, ["ask", "stripe"]]).toString();
    return html`<p class="row muted">
      This is what the inbox has. Stripe has not said yet whether more events exist.
      <a class="button" href="?${again}">Ask Stripe</a>
    </p>`;
  }
  if (!found)
    return html`<p class="muted">
      With an API key, this page also shows the events that Stripe has and the inbox lacks.
    </p>`;
  if (found.error)
    return html`<p class="notice warning">Stripe could not be asked for missing events: ${found.error}</p>`;

  const needed = found.events.filter((event) => event.needed);
  const others = [...new Set(found.events.flatMap((event) => (event.needed ? [] : event.type)))];
  const reach = found.searchedBackTo ? html`back to ${ago(found.searchedBackTo)}` : "of the last 30 days";
  const rest = others.length > 0 && ` Stripe also has these, which no handler takes: ${others.join(", ")}.`;
  if (!found.isNamed)
    return html`<p class="muted">
      None of Stripe's events ${reach} names ${subject.text}. They are searched for a Stripe id, a client_reference_id
      and the start of an email address.
    </p>`;
  if (needed.length === 0)
    return html`<p class="muted">
      Checked against Stripe's events ${reach}: none that a handler needs is missing.${rest}
    </p>`;

  return card(
    `${plural(needed.length, "event")} never arrived`,
    html`<ul class="list">
      ${needed.map(
        ({ id, type, createdAt }) => html`<li class="row">
          ${badge("missing")}<span class="strong">${type}</span><span class="id muted">${id}</span>
          <small class="end">${ago(createdAt)}</small>
        </li>`,
      )}
      <li class="muted">
        Recovery brings in missed events every 15 minutes. To do it now, run <code>stripe-inbox recover</code>;
        for those from before a handler was added, with <code>--since</code>.${rest}
      </li>
    </ul>`,
    html`Stripe's events ${reach}`,
  );
}
