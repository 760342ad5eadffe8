import { html } from "hono/html";
import { stateOf } from "../../operate/in-words.js";
import { entriesAbout } from "../../operate/money.sql.js";
import { findRuns } from "../../operate/runs.sql.js";
import { checkLength } from "../../operate/subject.sql.js";
import {
  countSubscribers,
  findSubscriptions,
  latestRunsAbout,
  type TrackedSubscription,
} from "../../operate/subscribers.sql.js";
import { isWorthShowing } from "../../routing/worth-showing.js";
import { plural, storable } from "../../util/text.js";
import { accessBadge, latest, paymentsCard, subscriptionTable, whoOf } from "../entries.js";
import type { Html, Page, View } from "../layout.js";
import { actionButton, card, empty, facts, messagePage, pathOf, searchLink, stripeLink } from "../pieces.js";
import { runList } from "../runs.js";

const LISTED = 50;

export async function subscribersPage(view: View): Promise<Page> {
  const { db } = view.inbox;
  const ownerless = view.query.get("show") === "ownerless";
  const [count, found] = await Promise.all([countSubscribers(db), findSubscriptions(db, { ownerless }, LISTED)]);
  const none = empty("None", html`The inbox keeps subscribers for an <code>onSubscriber</code> handler.`);
  const title = ownerless ? "Subscriptions that give access to no known user" : "Subscriptions";
  const content = html`
    <div><h1>Subscribers</h1><p class="muted">
      ${plural(count, "user has", "users have")} access. Search above for an email address or a user id.
    </p></div>
    ${card(title, found.length > 0 ? subscriptionTable(view, found) : none, latest(found, LISTED))}`;
  return { title: "Subscribers", section: "Subscribers", content };
}

export async function subscriberPage(view: View): Promise<Page> {
  const { db, reader } = view.inbox;
  const userId = storable(view.query.get("user") ?? "");
  checkLength(userId);
  const subscriptions = await findSubscriptions(db, { userId }, LISTED);
  const customerIds = [...new Set(subscriptions.flatMap(({ customerId }) => customerId ?? []))];
  const [entries, runIds] = await Promise.all([
    entriesAbout(db, { text: userId, email: null, customerIds, objectIds: [] }, LISTED),
    latestRunsAbout(db, [userId, ...subscriptions.map(({ id }) => id)]),
  ]);
  if (subscriptions.length + entries.length === 0)
    return messagePage(view, 404, "No such subscriber", "No subscription and no payment is known to be this user's.");

  const back = pathOf("subscribers", { user: userId });
  const runs = (await findRuns(db, runIds)).filter(isWorthShowing).reverse();
  const customers = customerIds.map((customerId) => {
    const email = entries.find((entry) => entry.customerId === customerId && entry.email)?.email ?? null;
    return whoOf(view, { customerId, email, userId: null });
  });
  const none = (text: string): Html => html`<p class="pad muted">${text}</p>`;
  const states = html`<ul class="list">${subscriptions.map((one) => state(view, one))}</ul>`;
  const check = actionButton(view, "check-subscriber", "Check with Stripe", { user: userId, back });
  const content = html`
    <div class="row">
      <div>
        <div class="row"><h1>User ${userId}</h1>${accessBadge(subscriptions.some(({ access }) => access))}</div>
        <div class="row">${customers}<a href="${view.base}/${pathOf("events", { q: userId })}">Events</a></div>
      </div>
      <div class="end">${reader.hasKey && subscriptions.length > 0 && check}</div>
    </div>
    <div class="columns">
      ${card("Subscriptions", subscriptions.length > 0 ? states : none("None is known."))}
      ${card("Latest runs", runs.length > 0 ? runList(view, runs, back) : none("None is stored."))}
    </div>
    ${paymentsCard(view, entries, LISTED)}`;
  return { title: `User ${userId}`, section: "Subscribers", content };
}

function state(view: View, { id, account, access, firstPayment, createdAt, data }: TrackedSubscription): Html {
  const known = stateOf({ kind: "subscription", id, account, data, deleted: false, fetchedAt: createdAt });
  return html`<li class="stack tight">
    <div class="row">
      ${accessBadge(access)}${searchLink(view, id)}${stripeLink(view, account, "subscriptions", id)}
    </div>
    ${facts({ ...known, "First invoice": firstPayment !== "paid" && firstPayment })}
  </li>`;
}
