import { html } from "hono/html";
import { readStatus, type Status } from "../../health/status.js";
import { moneyIn, recentPeriod } from "../../operate/payments.js";
import { plural } from "../../util/text.js";
import type { Html, Page, View } from "../layout.js";
import { moneyTable } from "../money.js";
import { actionButton, ago, badge, card, empty, handlerName, number, withCode } from "../pieces.js";

const REFUSALS: Record<string, string> = {
  signature_missing: "No signature",
  signature_malformed: "Malformed signature",
  signature_mismatch: "Wrong secret, or altered body",
  signature_stale: "Stale timestamp",
  not_an_event: "Not an event",
  mode_mismatch: "Of the other mode",
  body_incomplete: "Cut off",
  body_too_large: "Too large",
  body_already_read: "Body already parsed",
  not_configured: "A setting is missing",
  verification_failed: "The runtime could not verify",
  store_unavailable: "Database unavailable",
  overloaded: "Overloaded",
};

export async function overviewPage(view: View): Promise<Page> {
  const [status, { totals }] = await Promise.all([readStatus(view.inbox), moneyIn(view.inbox, recentPeriod())]);
  const legend = html`<span class="key events">Events</span> &ensp;<span class="key failures">Failed attempts</span>`;
  const worker = status.workerSeenAt ? html`A worker was seen ${ago(status.workerSeenAt)}` : "No worker has run yet";
  const byDay = html`<a href="${view.base}/payments">By day</a>`;
  const content = html`
    <div class="row"><h1>Overview</h1><small class="end">${worker}</small></div>
    ${totals.length > 0 && card("Payments in 30 days", moneyTable(totals), byDay)}
    ${attention(view, status)}
    ${tiles(view, status)}
    ${card("Last 24 hours", chart(status), legend)}
    <div class="columns">
      ${card("Handlers", handlers(view, status), "Done and failed: 24 hours")}
      ${card("Refused deliveries", refusals(status), "24 hours")}
    </div>`;
  return { title: "Overview", section: "Overview", content };
}

function attention({ base }: View, { attention: concerns, lastEventAt }: Status): Html {
  if (concerns.length > 0) {
    const items = concerns.map(
      ({ level, message, page }) =>
        html`<li class="row concern ${level}">
          <span>${withCode(message)}</span>${page && html`<a class="end" href="${base}/${page}">Review</a>`}
        </li>`,
    );
    return card("Needs attention", html`<ul class="list">${items}</ul>`);
  }
  if (lastEventAt) return html`<div class="card pad row concern ok"><span>Nothing needs attention.</span></div>`;
  const advice = html`Point an endpoint at this inbox, or run the <code>stripe listen</code> line that
    <code>stripe-inbox endpoint</code> prints, and then <code>stripe trigger invoice.paid</code>.
    With no account, try <code>stripe-inbox send invoice.paid</code>.`;
  return html`<div class="card">${empty("Waiting for the first event", advice)}</div>`;
}

function tiles({ inbox }: View, { events, lastEventAt, signatures, oldestDueAt, recovery }: Status): Html {
  const tile = (name: string, value: Html | string, detail: Html | string) =>
    html`<div class="card pad"><dt>${name}</dt><dd><strong>${value}</strong><small>${detail}</small></dd></div>`;
  const signed = signatures.valid + signatures.rejected;
  // Rounded down, so that 100% means all.
  const rate = signed > 0 ? `${Math.floor((1000 * signatures.valid) / signed) / 10}%` : "–";
  const recovered = recovery?.error ? "It failed" : `${plural(recovery?.count ?? 0, "missed event")} found`;
  const quiet = recovery?.quietEndedAt ? html`. In quiet accounts it was ${ago(recovery.quietEndedAt)}` : "";
  const notRecovered = inbox.reader.hasKey ? "It runs every 15 minutes" : "It needs STRIPE_SECRET_KEY";
  const due = oldestDueAt ? "is when it fell due" : "No run is due";
  return html`<dl class="tiles">
    ${tile("Events in 24 hours", number(events), lastEventAt ? html`The last came ${ago(lastEventAt)}` : "None yet")}
    ${tile("Valid signatures", rate, `${number(signatures.rejected)} rejected of ${number(signed)}`)}
    ${tile("Oldest waiting run", oldestDueAt ? ago(oldestDueAt) : "None", due)}
    ${
      recovery?.endedAt
        ? tile("Last recovery", ago(recovery.endedAt), html`${recovered}${quiet}`)
        : tile("Last recovery", "Never", notRecovered)
    }
  </dl>`;
}

function chart({ hours, events }: Status): Html {
  const top = Math.max(4, ...hours.flatMap((hour) => [hour.events, hour.failures]));
  const bar = (kind: string, x: number, width: number, count: number) => {
    const height = Math.max(1.5, (100 * count) / top);
    return count > 0 && html`<rect class="${kind}" x="${x}" y="${100 - height}" width="${width}" height="${height}"/>`;
  };
  const bars = hours.map((hour, index) => {
    const start = new Date(Date.now() - (23 - index) * 3600_000).toISOString().slice(11, 13);
    const label = `${start}:00 UTC: ${plural(hour.events, "event")}, ${plural(hour.failures, "failed attempt")}`;
    return html`<g>
      <title>${label}</title>
      ${bar("events", index * 10 + 1, 5.6, hour.events)}${bar("failures", index * 10 + 6.9, 2, hour.failures)}
    </g>`;
  });
  const failures = hours.reduce((sum, hour) => sum + hour.failures, 0);
  return html`<figure class="chart pad">
    <small>${number(top)} an hour</small>
    <svg viewBox="0 0 240 100" preserveAspectRatio="none" role="img"
      aria-label="${plural(events, "event")} and ${plural(failures, "failed attempt")} in 24 hours">
      ${[0, 50, 100].map((y) => html`<line x1="0" x2="240" y1="${y}" y2="${y}"/>`)}${bars}
    </svg>
    <figcaption class="muted"><span>24 hours ago</span><span>12 hours ago</span><span>Now</span></figcaption>
  </figure>`;
}

function handlers(view: View, status: Status): Html {
  if (status.handlers.length === 0)
    return empty(
      "No handlers",
      html`Events are stored, and nothing runs. Add one to <code>handlers</code> in your config file.`,
    );
  const cell = (label: string, count: number, tone = "") =>
    html`<td class="right" data-label="${label}">
      <span class="${count === 0 ? "muted" : tone}">${number(count)}</span>
    </td>`;
  const toggle = (handler: string, paused: boolean) =>
    actionButton(view, paused ? "resume" : "pause", paused ? "Resume" : "Pause", { handler, back: "" }, "small");
  return html`<table>
    <thead><tr>
      <th>Handler</th>
      ${["Done", "Failed", "Waiting", "Retrying", "Dead"].map((name) => html`<th class="right">${name}</th>`)}
      <th><span class="unseen">Action</span></th>
    </tr></thead>
    <tbody>${status.handlers.map(
      (one) => html`<tr>
        <td><div class="row concern ${one.dead > 0 ? "dead" : one.retrying > 0 || one.paused ? "warning" : "ok"}">
          <span class="strong">${handlerName(one.handler)}</span>${one.paused && badge("paused")}
        </div></td>
        ${cell("Done", one.done)}${cell("Failed", one.failed)}${cell("Waiting", one.waiting + one.running)}
        ${cell("Retrying", one.retrying, "toned warning")}${cell("Dead", one.dead, "toned dead")}
        <td class="right">${toggle(one.handler, one.paused)}</td>
      </tr>`,
    )}</tbody>
  </table>`;
}

function refusals(status: Status): Html {
  if (status.refusals.length === 0)
    return html`<p class="pad muted">None. Those that are refused are counted here by reason.</p>`;
  return html`<ul class="list">${status.refusals.map(
    ({ reason, count }) => html`<li class="row">
      <span title="${reason}">${REFUSALS[reason] ?? reason}</span><span class="end strong">${number(count)}</span>
    </li>`,
  )}</ul>`;
}
