import { html } from "hono/html";
import { readStatus } from "../../health/status.js";
import { CSV_HEADER, csvLine } from "../../operate/payments-csv.js";
import { moneyIn, recentPeriod } from "../../operate/payments.js";
import { moneyRows, notHandled, type Period, type RecordedPayment } from "../../payments/reports.sql.js";
import { formatAmount } from "../../stripe/money.js";
import type { Html, Page, View } from "../layout.js";
import { moneyTable } from "../money.js";
import {
  actionButton,
  ago,
  badge,
  card,
  customerUrl,
  dayIn,
  dismissLink,
  empty,
  exactly,
  searchLink,
} from "../pieces.js";

const LISTED = 200;
const DAY_MS = 86_400_000;
const MAX_DAYS = 366;
const KINDS: Record<string, string> = {
  "checkout.session": "Checkout",
  invoice: "Invoice",
  payment_intent: "Payment",
  charge: "Charge",
  refund: "Refund",
  dispute: "Lost dispute",
  credit_note: "Credit note",
};

export async function paymentsPage(view: View): Promise<Page> {
  const { inbox, base } = view;
  const period = periodOf(view);
  const [{ days, totals }, open, { reconciliation }] = await Promise.all([
    moneyIn(inbox, period),
    notHandled(inbox.db, period, LISTED),
    readStatus(inbox),
  ]);
  const { from, to } = daysOf(period);
  const none = empty(
    "No payments in these days",
    html`This page shows what reaches a payment handler,
      such as <code>onPayment</code> or <code>onMoneyBack</code>.`,
  );
  const quiet = reconciliation?.quietEndedAt
    ? html` Quiet connected accounts take turns, and the least recent was ${ago(reconciliation.quietEndedAt)}.`
    : "";
  const compared = reconciliation?.endedAt
    ? html`They are compared with Stripe's once a day. That was last checked ${ago(reconciliation.endedAt)}.${quiet}`
    : html`The daily comparison with Stripe's has not run yet.
          <code>stripe-inbox reconcile</code> compares them now.`;
  const items = html`<ul class="list">${open.map((payment) => item(view, payment))}</ul>`;
  const reach = open.length === LISTED ? `The first ${LISTED}` : "Unfinished ones are shown however old";

  const content = html`
    <div><h1>Payments</h1><p class="muted">
      Each payment, and each time that money went back, with the cash that Stripe moved, before its fees. ${compared}
    </p></div>
    <form class="row filters" action="${base}/payments">
      <label><small>Paid from (UTC)</small><input type="date" name="from" value="${from}"></label>
      <label><small>Paid to</small><input type="date" name="to" value="${to}"></label>
      <button>Show</button>
      <a class="button" href="${base}/payments.csv?from=${from}&to=${to}">Download CSV</a>
    </form>
    ${card("In all", totals.length > 0 ? moneyTable(totals) : none, `${from} to ${to}`)}
    ${open.length > 0 && card("Not handled", items, reach)}
    ${days.length > 0 && card("By day", moneyTable(days))}`;
  return { title: "Payments", section: "Payments", content };
}

/** It is made whole, outside the heap, before it is sent. So a failure cannot leave a file that looks complete. */
export async function paymentsCsv(view: View, headers: Record<string, string>): Promise<Response> {
  const period = periodOf(view);
  const parts = [new Blob([CSV_HEADER])];
  for await (const rows of moneyRows(view.inbox.db, period)) parts.push(new Blob([rows.map(csvLine).join("")]));
  const { from, to } = daysOf(period);
  const file = {
    "content-type": "text/csv; charset=utf-8",
    "content-disposition": `attachment; filename="payments-${from}-${to}.csv"`,
  };
  return new Response(new Blob(parts), { headers: { ...headers, ...file } });
}

function item(
  view: View,
  { status, kind, id, amount, currency, paidAt, customerId, userId, handler, reason, runId }: RecordedPayment,
): Html {
  const back = "payments";
  const what = `${KINDS[kind]} of ${formatAmount(Math.abs(amount), currency)}${amount < 0 ? ", reversed" : ""}`;
  const waitsForUser = status === "waiting" && reason?.startsWith("No user is known");
  const canRetry = status === "dead" || waitsForUser;
  const repair = html`<small>No event brought it. <code>stripe-inbox reconcile --repair</code> queues it.</small>`;
  return html`<li class="stack tight">
    <div class="row">
      ${badge(status)}<span class="strong">${what}</span>
      <small>for ${handler}, ${exactly(paidAt)}</small>
      <div class="row end">
        ${(status === "dead" || status === "missing" || waitsForUser) && dismissLink(view, { id, handler, back })}
        ${runId && canRetry && actionButton(view, "retry", "Retry", { runId, back }, "primary")}
      </div>
    </div>
    <div class="row">
      ${searchLink(view, id)}
      ${customerId && html`<a class="id" href="${customerUrl(view, customerId)}">${customerId}</a>`}
      ${userId && html`<small>user ${userId}</small>`}
    </div>
    ${status === "missing" ? repair : reason && html`<small>${reason}</small>`}
  </li>`;
}

function periodOf({ query }: View): Period {
  const until = dayIn(query, "to", 1) ?? recentPeriod().until;
  const since = dayIn(query, "from")?.getTime() ?? until.getTime() - 30 * DAY_MS;
  return {
    until,
    since: new Date(Math.max(Math.min(since, until.getTime() - DAY_MS), until.getTime() - MAX_DAYS * DAY_MS)),
  };
}

function daysOf({ since, until }: Period): { from: string; to: string } {
  return { from: since.toISOString().slice(0, 10), to: new Date(until.getTime() - 1).toISOString().slice(0, 10) };
}
