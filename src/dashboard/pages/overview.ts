import { html } from "hono/html";
import { readEvidence } from "../../health/evidence.js";
import { findingsOf } from "../../health/rules.js";
import { statusOf, type Status } from "../../health/status.js";
import { moneyIn, recentPeriod } from "../../operate/payments.js";
import { plural } from "../../util/text.js";
import { eventsChart, moneyCharts } from "../charts.js";
import type { Html, Page, View } from "../layout.js";
import { totalsTable } from "../money.js";
import { actionButton, ago, badge, card, empty, handlerName, number } from "../pieces.js";
import { problemList } from "../problems.js";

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
  const period = recentPeriod();
  const [evidence, { days, totals }] = await Promise.all([readEvidence(view.inbox), moneyIn(view.inbox, period)]);
  const [status, findings] = [statusOf(view.inbox, evidence), findingsOf(evidence)];
  const isEmpty = !status.lastEventAt && totals.length === 0;
  const money = html`${totalsTable(view, totals, status)}${moneyCharts(totals, days, period)}`;
  const worker = status.workerSeenAt ? html`A worker was seen ${ago(status.workerSeenAt)}` : "No worker has run yet";
  const all = html`<a href="${view.base}/payments">All payments</a>`;
  const content = html`
    <div class="row"><h1>Overview</h1><small class="end">${worker}</small></div>
    ${findings.length > 0 ? card("Needs attention", await problemList(view, findings)) : allIsWell(isEmpty)}
    ${totals.length > 0 && card("Payments in 30 days", money, all)}
    ${tiles(view, status)}
    ${card("Last 24 hours", eventsChart(status.hours))}
    <div class="columns">
      ${card("Handlers", handlers(view, status), "Done and failed: 24 hours")}
      ${card("Refused deliveries", refusals(status), "24 hours")}
    </div>`;
  return { title: "Overview", section: "Overview", content };
}

function allIsWell(isEmpty: boolean): Html {
  if (!isEmpty) return html`<div class="card pad row concern ok"><span>Nothing needs attention.</span></div>`;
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
