import { html } from "hono/html";
import { entriesOfPayment, recordOf, type Entry } from "../../operate/money.sql.js";
import { findRuns } from "../../operate/runs.sql.js";
import { checkLength } from "../../operate/subject.sql.js";
import { latestRunsAbout } from "../../operate/subscribers.sql.js";
import { isWorthShowing } from "../../routing/worth-showing.js";
import { formatAmount } from "../../stripe/money.js";
import { at, textAt } from "../../util/json.js";
import { storable } from "../../util/text.js";
import { entryTable, titleOf, whoOf } from "../entries.js";
import type { Html, Page, View } from "../layout.js";
import { actionButton, badge, card, exactly, facts, messagePage, pathOf, searchLink, stripeLink } from "../pieces.js";
import { caseList, paymentCase } from "../problems.js";
import { runList } from "../runs.js";

export async function paymentPage(view: View): Promise<Page> {
  const { db, reader } = view.inbox;
  const text = storable(view.query.get("id") ?? "").trim();
  checkLength(text);
  const entries = (await entriesOfPayment(db, text)).reverse();
  const payment = entries.find(({ subject, paymentId }) => subject === paymentId) ?? entries[0];
  if (!payment)
    return messagePage(view, 404, "No such payment", "It has reached no payment handler, or is of the other mode.");

  const id = payment.paymentId ?? payment.id;
  const back = pathOf("payments", { id });
  const objectIds = entries.map((entry) => entry.id);
  const runIds = entries.flatMap(({ handlings }) => handlings.flatMap(({ runId }) => runId ?? []));
  const [record, others] = await Promise.all([recordOf(db, id), latestRunsAbout(db, objectIds)]);
  const runs = (await findRuns(db, [...runIds, ...others])).filter(isWorthShowing);
  const open = entries.filter(({ status }) => ["missing", "dead", "waiting"].includes(status));
  const left = formatAmount(
    entries.reduce((sum, { cash }) => sum + cash, 0),
    payment.currency,
  );
  const foot = html`<tfoot><tr><td colspan="3">Left</td><td class="right">${left}</td></tr></tfoot>`;
  const intentId = textAt(record, "paymentIntent", "id");
  const atStripe = intentId ? ["payments", intentId] : id.startsWith("in_") ? ["invoices", id] : ["id", id];

  const content = html`
    <div class="row">
      <div>
        <div class="row"><h1>${titleOf(payment)}</h1>${payment.status !== "before" && badge(payment.status)}</div>
        <div class="row">${whoOf(view, payment)}</div>
      </div>
      <div class="row end">
        ${reader.hasKey && actionButton(view, "check-payment", "Check with Stripe", { payment: id, back })}
        ${stripeLink(view, payment.account, ...atStripe)}
      </div>
    </div>
    ${open.length > 0 && card("Not handled", caseList(open.map((entry) => paymentCase(view, entry, back))))}
    ${card("Movements", entryTable(view, entries, { withWho: false, foot }), "Oldest first")}
    <div class="columns">
      ${card("Runs", runs.length > 0 ? runList(view, runs, back) : html`<p class="pad muted">None is stored.</p>`)}
      ${card("Details", html`<div class="pad">${details(view, payment, record)}</div>`)}
    </div>`;
  return { title: titleOf(payment), section: "Payments", content };
}

function details(view: View, { id, paidAt, account, currency }: Entry, record: unknown): Html {
  const link = (...path: string[]): Html | false => {
    const other = textAt(record, ...path);
    return other !== null && other !== id && searchLink(view, other);
  };
  const items = at(record, "items");
  const item = (one: unknown): Html => {
    const [quantity, amount] = [Number(at(one, "quantity")), Number(at(one, "amount"))];
    const name = textAt(one, "lookupKey") ?? textAt(one, "price") ?? "No price";
    return html`<div>${quantity > 1 && `${quantity} × `}<span class="id">${name}</span>
      ${formatAmount(amount, currency)}</div>`;
  };
  return facts({
    Paid: exactly(paidAt),
    Items: Array.isArray(items) && items.length > 0 && items.map(item),
    Events: searchLink(view, id),
    Checkout: link("session", "id"),
    Invoice: link("invoice", "id"),
    Payment: link("paymentIntent", "id"),
    Subscription: link("subscriptionId"),
    Account: account,
  });
}
