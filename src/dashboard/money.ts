import { html } from "hono/html";
import { isMadeUp } from "../app/made-up.js";
import { hidesPayments } from "../health/rules.js";
import type { Status } from "../health/status.js";
import { recentPeriod, type MoneySum } from "../operate/payments.js";
import type { Period } from "../payments/reports.sql.js";
import { REFRESH } from "../routing/refreshes.js";
import { formatAmount } from "../stripe/money.js";
import type { Html, View } from "./layout.js";
import { dayIn, number, pathOf, withCode } from "./pieces.js";

const DAY_MS = 86_400_000;
const MAX_DAYS = 366;

/** The days that the page's dates name, or the last `maxDays` of them. */
export function periodOf({ query }: View, maxDays = MAX_DAYS): Period {
  const until = dayIn(query, "to", 1) ?? recentPeriod().until;
  const since = dayIn(query, "from")?.getTime() ?? until.getTime() - 30 * DAY_MS;
  return {
    until,
    since: new Date(Math.max(Math.min(since, until.getTime() - DAY_MS), until.getTime() - maxDays * DAY_MS)),
  };
}

export function daysOf({ since, until }: Period): { from: string; to: string } {
  return { from: since.toISOString().slice(0, 10), to: new Date(until.getTime() - 1).toISOString().slice(0, 10) };
}

/** The totals, after whatever keeps the inbox from knowing that they are complete. */
export function totalsTable(view: View, totals: MoneySum[], { attention, handlers }: Status): Html {
  const { registry, reader, settings } = view.inbox;
  const needsKey = !isMadeUp(settings) && [...registry.handlers.values()].some(({ trigger }) => trigger === "payment");
  const readsFail = handlers.some(({ handler, dead, retrying }) => handler === REFRESH && dead + retrying > 0);
  const doubt = [
    needsKey && !reader.hasKey && "There is no API key, so new payments are neither read nor found.",
    readsFail && "Reads from Stripe fail. An unread payment counts as its event shows it, and may have gone back.",
    attention.find(hidesPayments)?.message,
  ].find(Boolean);
  return html`
    ${doubt && html`<p class="doubt"><strong>These totals may be incomplete.</strong> ${withCode(doubt)}</p>`}
    ${totals.length > 0 && moneyTable(view, totals, doubt ? "None known" : "None")}`;
}

/** One row for each sum. Its first cell is the day, or else the currency. */
export function moneyTable(view: View, sums: MoneySum[], none = "None"): Html {
  const row = (sum: MoneySum): Html => {
    const money = (amount: number, tone = ""): Html =>
      html`<span class="${amount === 0 ? "muted" : tone}">${formatAmount(amount, sum.currency)}</span>`;
    const more = (amount: number): Html | false =>
      amount !== 0 && html`<br><small>and ${formatAmount(amount, sum.currency)} not in cash</small>`;
    const days = sum.day ? { from: sum.day, to: sum.day } : daysOf(periodOf(view));
    const link = (label: string, show?: string): Html =>
      html`<a href="${view.base}/${pathOf("payments", { ...days, show })}${show && "#list"}">${label}</a>`;
    const currency = sum.currency?.toUpperCase() ?? "Amount not known";
    const skipped = sum.skipped > 0 && html`<small>, ${link(`${number(sum.skipped)} skipped`, "skipped")}</small>`;
    const before = sum.before > 0 && html`<small>, ${number(sum.before)} for no handler</small>`;
    const open = sum.count - sum.handled - sum.skipped - sum.before;
    const amounts = Object.entries({ in: sum.openIn, back: sum.openBack }).flatMap(([way, amount]) =>
      amount === 0 ? [] : `${formatAmount(amount, sum.currency)} ${way}`,
    );
    return html`<tr>
      <td><div class="row concern ${open > 0 ? "warning" : "ok"}">
        <span class="strong">${sum.day ? link(sum.day) : currency}</span>${sum.day && html`<small>${currency}</small>`}
      </div></td>
      <td class="right" data-label="In">${money(sum.in, "strong")}${more(sum.inWithoutCash)}</td>
      <td class="right" data-label="Back">${money(sum.back)}${more(sum.backWithoutCash)}</td>
      <td class="right" data-label="Handled">${number(sum.handled)} of ${number(sum.count)}${skipped}${before}</td>
      <td class="right" data-label="Not handled">
        <span class="${open > 0 ? "toned problem" : "muted"}">${open > 0 ? amounts.join(", ") || open : none}</span>
      </td>
    </tr>`;
  };
  const titles = ["In", "Back", "Handled", "Not handled"].map((title) => html`<th class="right">${title}</th>`);
  return html`<table>
    <thead><tr><th>${sums[0]?.day ? "Day (UTC)" : "Currency"}</th>${titles}</tr></thead>
    <tbody>${sums.map(row)}</tbody>
  </table>`;
}
