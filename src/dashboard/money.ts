import { html } from "hono/html";
import type { MoneySum } from "../operate/payments.js";
import { formatAmount } from "../stripe/money.js";
import { plural } from "../util/text.js";
import type { Html } from "./layout.js";
import { number } from "./pieces.js";

/** One row for each sum. Its first cell is the day, or else the currency. */
export function moneyTable(sums: MoneySum[]): Html {
  const row = (sum: MoneySum): Html => {
    const money = (amount: number, tone = ""): Html =>
      html`<span class="${amount === 0 ? "muted" : tone}">${formatAmount(amount, sum.currency)}</span>`;
    const open = sum.count - sum.handled - sum.skipped - sum.before;
    const currency = sum.currency?.toUpperCase() ?? "No currency";
    const skipped = sum.skipped > 0 && html`<small>, ${number(sum.skipped)} skipped</small>`;
    const before = sum.before > 0 && html`<small>, ${number(sum.before)} for no handler</small>`;
    const more = (amount: number): Html | false =>
      amount !== 0 && html`<br><small>and ${formatAmount(amount, sum.currency)} not in cash</small>`;
    const notHandled =
      open > 0
        ? html`<span class="toned problem">${money(sum.open)}</span> <small>in ${plural(open, "payment")}</small>`
        : html`<span class="muted">None</span>`;
    return html`<tr>
      <td><div class="row concern ${open > 0 ? "warning" : "ok"}">
        <span class="strong">${sum.day || currency}</span>${sum.day && html`<small>${currency}</small>`}
      </div></td>
      <td class="right" data-label="In">${money(sum.in, "strong")}${more(sum.inWithoutCash)}</td>
      <td class="right" data-label="Back">${money(sum.back)}${more(sum.backWithoutCash)}</td>
      <td class="right" data-label="Handled">${number(sum.handled)} of ${number(sum.count)}${skipped}${before}</td>
      <td class="right" data-label="Not handled">${notHandled}</td>
    </tr>`;
  };
  const titles = ["In", "Back", "Handled", "Not handled"].map((title) => html`<th class="right">${title}</th>`);
  return html`<table>
    <thead><tr><th>${sums[0]?.day ? "Day (UTC)" : "Currency"}</th>${titles}</tr></thead>
    <tbody>${sums.map(row)}</tbody>
  </table>`;
}
