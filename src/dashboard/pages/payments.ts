import { html } from "hono/html";
import { readStatus, type Status } from "../../health/status.js";
import { entriesOf, idsOfPeriod, openEntries } from "../../operate/money.sql.js";
import { CSV_HEADER, csvLine } from "../../operate/payments-csv.js";
import { moneyIn } from "../../operate/payments.js";
import { moneyRows, type Period } from "../../payments/reports.sql.js";
import { storable } from "../../util/text.js";
import { moneyCharts } from "../charts.js";
import { entryTable } from "../entries.js";
import type { Html, Page, View } from "../layout.js";
import { daysOf, moneyTable, periodOf, totalsTable } from "../money.js";
import { actionButton, ago, card, empty, pathOf } from "../pieces.js";
import { caseList, paymentCase } from "../problems.js";

const PAGE_SIZE = 50;
const MAX_OPEN = 200;
/** More are folded away, so that they do not bury the rest of the page. */
const UNFOLDED = 5;

export async function paymentsPage(view: View): Promise<Page> {
  const { inbox, base } = view;
  const period = periodOf(view);
  const { from, to } = daysOf(period);
  const [{ days, totals }, status, open, list] = await Promise.all([
    moneyIn(inbox, period),
    readStatus(inbox),
    notHandled(view, period),
    listOf(view, period),
  ]);
  const none = empty(
    "No payments in these days",
    html`This page shows what reaches a payment handler,
      such as <code>onPayment</code> or <code>onMoneyBack</code>.`,
  );
  const byDay = html`${moneyCharts(totals, days, period)}
    <details class="more"><summary>Each day as a table</summary>${moneyTable(view, days)}</details>`;
  const sums = html`${totalsTable(view, totals, status)}${totals.length > 0 ? byDay : none}`;
  const check = actionButton(view, "check-days", "Check with Stripe", { from, to, back: here(view) }, "small");

  const content = html`
    <div><h1>Payments</h1><p class="muted">
      The cash that Stripe moved, before its fees. ${lastCompared(status)}
    </p></div>
    <form class="row filters" action="${base}/payments">
      <label><small>From (UTC)</small><input type="date" name="from" value="${from}"></label>
      <label><small>To</small><input type="date" name="to" value="${to}"></label>
      <button>Show</button>
      <button formaction="${base}/payments.csv">Download CSV</button>
    </form>
    ${card(`${from} to ${to}`, sums, inbox.reader.hasKey ? check : "")}
    ${open}
    ${list}`;
  return { title: "Payments", section: "Payments", content };
}

/** It is made whole, outside the heap, before it is sent. So a failure cannot leave a file that looks complete. */
export async function paymentsCsv(view: View, headers: Record<string, string>): Promise<Response> {
  const period = periodOf(view, Infinity);
  const parts = [new Blob([CSV_HEADER])];
  for await (const rows of moneyRows(view.inbox.db, period)) parts.push(new Blob([rows.map(csvLine).join("")]));
  const { from, to } = daysOf(period);
  const file = {
    "content-type": "text/csv; charset=utf-8",
    "content-disposition": `attachment; filename="payments-${from}-${to}.csv"`,
  };
  return new Response(new Blob(parts), { headers: { ...headers, ...file } });
}

function lastCompared({ reconciliation }: Status): Html {
  if (!reconciliation?.endedAt) return html`The daily comparison with Stripe has not run yet.`;
  const { endedAt, quietEndedAt } = reconciliation;
  const quiet =
    quietEndedAt && html`Quiet connected accounts take turns, and the least recent was ${ago(quietEndedAt)}.`;
  return html`It is compared with Stripe once a day, and was last checked ${ago(endedAt)}. ${quiet}`;
}

/** The totals count only those of their own days, so the others have a list of their own. */
async function notHandled(view: View, { since, until }: Period): Promise<Html> {
  const open = await openEntries(view.inbox.db, MAX_OPEN);
  const [reach, back] = [open.length === MAX_OPEN && `Of the first ${MAX_OPEN}. `, here(view)];
  const cards = [true, false].map((isWithin) => {
    const own = open.filter(({ paidAt }) => (paidAt >= since && paidAt < until) === isWithin);
    const cases = own.map((entry) => paymentCase(view, entry, back));
    const rest = cases.splice(UNFOLDED);
    const more = html`<details class="more"><summary>${rest.length} more</summary>${caseList(rest)}</details>`;
    const dead = own.filter(({ status }) => status === "dead").length;
    const aside = html`${reach}${dead > 1 && html`<a href="${view.base}/failures">Retry by cause</a>`}`;
    const title = isWithin ? "Not handled" : "Not handled, from other days";
    return own.length > 0 && card(title, html`${caseList(cases)}${rest.length > 0 && more}`, aside);
  });
  return html`${cards}`;
}

async function listOf(view: View, period: Period): Promise<Html | false> {
  const { inbox, query, base } = view;
  const [, time, id] = /^(\d{1,14}) (.+)$/.exec(storable(query.get("before") ?? "")) ?? [];
  const before = id && Number(time) < period.until.getTime() ? { id, paidAt: new Date(Number(time)) } : undefined;
  const onlySkipped = query.get("show") === "skipped";
  const found = await idsOfPeriod(inbox.db, period, { before, onlySkipped, limit: PAGE_SIZE + 1 });
  const ids = found.slice(0, PAGE_SIZE).map((one) => one.id);
  const entries = await entriesOf(inbox.db, ids);
  const last = found.length > PAGE_SIZE && found[PAGE_SIZE - 1];
  const link = (label: string, change: Record<string, string | null>): Html =>
    html`<a class="button" href="${base}/${here(view, change)}#list">${label}</a>`;
  return (
    entries.length > 0 &&
    html`<div id="list">${card(onlySkipped ? "Skipped" : "All", entryTable(view, entries), "Newest first")}</div>
    <nav class="row" aria-label="Pages">
      ${(before || onlySkipped) && link("All, from the newest", { before: null, show: null })}
      <span class="end">${last && link("Older", { before: `${last.paidAt.getTime()} ${last.id}` })}</span>
    </nav>`
  );
}

function here({ query }: View, change = {}): string {
  const kept = ["from", "to", "show", "before"].map((name) => [name, query.get(name)]);
  return pathOf("payments", { ...Object.fromEntries(kept), ...change });
}
