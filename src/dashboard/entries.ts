import { html } from "hono/html";
import { entriesAbout, type Entry, type Who } from "../operate/money.sql.js";
import type { Subject } from "../operate/subject.sql.js";
import { findSubscriptions, type TrackedSubscription } from "../operate/subscribers.sql.js";
import { planOf } from "../operate/subscriptions.js";
import { TRACKER } from "../routing/subscribers.js";
import { amountInWords, formatAmount } from "../stripe/money.js";
import { PAYMENT_RULES, type PaymentKind } from "../stripe/payment-rules.js";
import { textAt } from "../util/json.js";
import type { Html, View } from "./layout.js";
import { badge, card, customerUrl, exactly, pathOf, searchLink } from "./pieces.js";

// Payments, movements and subscriptions, as every page shows them.

const SHOWN = 5;
const KINDS: Record<PaymentKind, string> = {
  "checkout.session": "Checkout",
  invoice: "Invoice",
  payment_intent: "Payment",
  charge: "Charge",
  refund: "Refund",
  dispute: "Lost dispute",
  credit_note: "Credit note",
};

/** "Refund of $3.00". More cash can go back than a payment was worth, and then a movement's `total` is cut. */
export function titleOf(entry: Pick<Entry, "kind" | "total" | "currency"> & { cash?: number }): string {
  const { kind, total, currency, cash = 0 } = entry;
  const amount = Math.abs(cash) > Math.abs(total) ? cash : total;
  const isReversal = PAYMENT_RULES[kind].direction === "back" && amount > 0;
  return `${KINDS[kind]} of ${amountInWords(Math.abs(amount), currency)}${isReversal ? ", reversed" : ""}`;
}

export function paymentUrl({ base }: View, id: string): string {
  return `${base}/${pathOf("payments", { id })}`;
}

export function whoOf(view: View, { email, userId, customerId }: Who): Html {
  const customer = customerId
    ? html`<a class="${!email && "id"}" href="${customerUrl(view, customerId)}">${email ?? customerId}</a>`
    : email && html`<a href="${view.base}/${pathOf("events", { q: email })}">${email}</a>`;
  const user = userId !== null && html`<span><small>user</small> ${userLink(view, userId)}</span>`;
  return customer || user ? html`${customer} ${user}` : html`<span class="muted">No customer is known</span>`;
}

export function userLink(view: View, user: string): Html {
  if (!view.inbox.registry.patterns.has(TRACKER)) return searchLink(view, user);
  return html`<a class="id" href="${view.base}/${pathOf("subscribers", { user })}">${user}</a>`;
}

/** The cash, with its sign. */
export function signed({ cash, currency }: Pick<Entry, "cash" | "currency">): string {
  return currency ? `${cash > 0 ? "+" : ""}${formatAmount(cash, currency)}` : "";
}

export function entryTable(view: View, entries: Entry[], { withWho = true, foot = html`` } = {}): Html {
  const row = (entry: Entry): Html => html`<tr>
    <td>
      <a class="strong" href="${paymentUrl(view, entry.paymentId ?? entry.id)}">${titleOf(entry)}</a>
      <span class="id muted">${entry.id}</span>
    </td>
    <td>
      ${entry.status === "before" ? html`<small>For no handler</small>` : badge(entry.status)}
      ${entry.status === "skipped" && html`<small>${entry.reason}</small>`}
    </td>
    ${withWho && html`<td>${whoOf(view, entry)}</td>`}
    <td class="right muted">${exactly(entry.paidAt)}</td>
    <td class="right strong" data-label="Cash">${signed(entry)}</td>
  </tr>`;
  return html`<table>
    <thead><tr>
      <th>What</th><th>Status</th>${withWho && html`<th>Who</th>`}<th class="right">When</th><th class="right">Cash</th>
    </tr></thead>
    <tbody>${entries.map(row)}</tbody>${foot}
  </table>`;
}

export function accessBadge(access: boolean): Html {
  return html`<span class="badge ${access && "ok"}">${access ? "has access" : "no access"}</span>`;
}

export function subscriptionTable(view: View, subscriptions: TrackedSubscription[]): Html {
  const row = ({ id, userId, customerId, access, createdAt, data }: TrackedSubscription): Html => html`<tr>
    <td>
      ${userId === null ? html`<span class="muted">No user is known</span>` : userLink(view, userId)}
      ${customerId ? html`<a class="id muted" href="${customerUrl(view, customerId)}">${customerId}</a>` : id}
    </td>
    <td>${accessBadge(access)} <small>${textAt(data, "status")}</small></td>
    <td>${planOf(data)}</td>
    <td class="right muted" data-label="Began">${exactly(createdAt)}</td>
  </tr>`;
  return html`<table>
    <thead><tr><th>User</th><th>Status</th><th>Plan</th><th class="right">Began</th></tr></thead>
    <tbody>${subscriptions.map(row)}</tbody>
  </table>`;
}

/** For a search or a customer: the ways to their subscribers and payments. */
export async function moneyOfSubject(view: View, subject: Subject): Promise<Html> {
  const [subscriptions, entries] = await Promise.all([
    findSubscriptions(view.inbox.db, { userId: subject.text, customerIds: subject.customerIds }, SHOWN),
    entriesAbout(view.inbox.db, subject, SHOWN),
  ]);
  const subscribed = card("Subscriptions", subscriptionTable(view, subscriptions), latest(subscriptions, SHOWN));
  return html`${subscriptions.length > 0 && subscribed}${paymentsCard(view, entries, SHOWN)}`;
}

export function paymentsCard(view: View, entries: Entry[], limit: number): Html | false {
  const payments = new Set(entries.map(({ id, paymentId }) => paymentId ?? id));
  return entries.length > 0 && card("Payments", entryTable(view, entries), latest([...payments], limit));
}

export function latest({ length }: unknown[], limit: number): string {
  return length < limit ? "" : `The latest ${limit}`;
}
