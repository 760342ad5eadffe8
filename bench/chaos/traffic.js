import { setTimeout as sleep } from "node:timers/promises";
import { Ledger } from "../../test/support/ledger.js";
import { post } from "../support/deliveries.js";
import { Members } from "./members.js";
import { BRANCH } from "./shop.js";
import { until } from "../support/stage.js";

const SENDERS = 48;
const CUSTOMERS = 2000;
const BUSY_CUSTOMERS = 20;
const SUBSCRIPTIONS = 200;
const BRANCH_USERS = 30;
const CHANCE = { drop: 0.01, duplicate: 0.1, twin: 0.02, neverRaised: 0.05 };

/** Makes things happen at the fake Stripe, and delivers the events as badly as Stripe may. It remembers the truth. */
export class Traffic {
  /** The ids of paid invoices, Checkout Sessions and saved cards: all, and those that a 2xx was given for. */
  payments = new Set();
  acknowledged = new Set();
  versions = new Map();
  /** Whether the version that adds and widens handlers has been seen, and what those have been owed since. */
  widened = false;
  owed = { audits: new Set(), ledger: new Set(), orders: new Set(), points: new Set() };
  poisoned = 0;
  deliveries = 0;
  #queue = [];
  #unanswered = 0;
  #senders = 0;

  constructor(stripe, fleet, random) {
    Object.assign(this, {
      stripe,
      fleet,
      random,
      members: new Members(stripe, random, (id) => this.owed.orders.add(id)),
      branch: new Ledger(stripe, random, {
        account: BRANCH,
        users: Array.from({ length: BRANCH_USERS }, (_, n) => `user_${n}`),
        raises: () => !random.chance(CHANCE.neverRaised),
      }),
    });
  }

  /** Starts on `count` new events and `cards` saved cards, and resolves when half have been sent. */
  async burst(count, cards = 0) {
    const { stripe, random } = this;
    for (let n = 0; n < count; n++) this.#happen();
    for (let n = 0; n < cards; n++) this.#credit("payment_method", "payment_method.attached");
    const copies = stripe.pending.splice(0).flatMap((event) => {
      if (random.chance(CHANCE.drop)) return [];
      const twin = { ...event, id: `${event.id}twin` };
      return [
        event,
        ...(random.chance(CHANCE.duplicate) ? [event] : []),
        ...(random.chance(CHANCE.twin) ? [twin] : []),
      ];
    });
    this.#send(random.shuffle(copies));
    await until("the burst", () => this.#queue.length <= copies.length / 2, 600_000, 2);
  }

  /** Orders whose events all arrive. Returns their ids. */
  orders(count) {
    const ids = Array.from({ length: count }, (_, n) => this.#order(`cus_${n}`));
    this.#send(this.stripe.pending.splice(0));
    return ids;
  }

  /** Payments by a PaymentIntent of the shop's own. Their events go out with the next burst. Returns their ids. */
  topUp(count) {
    return Array.from({ length: count }, (_, n) => this.members.acts.charge({ customer: `cus_${n}` }).id);
  }

  /** An event whose handler "exits" or "hangs", every time. */
  poison(how) {
    this.stripe.create("customer", { metadata: { poison: how } });
    this.poisoned++;
    this.#send(this.stripe.pending.splice(0));
  }

  /** Enough to keep every process reading. */
  changeManySubscriptions(count = 30) {
    for (let n = 0; n < count; n++) this.#changeSubscription(n);
    this.#send(this.stripe.pending.splice(0));
  }

  allAnswered() {
    this.members.finish();
    this.branch.finish();
    this.#send(this.stripe.pending.splice(0));
    return until("every delivery to get a 2xx", () => this.#unanswered === 0, 600_000);
  }

  #happen() {
    const { stripe, random } = this;
    const draw = random.next();
    if (draw < 0.1) {
      this.#changeSubscription(this.#pick(SUBSCRIPTIONS, 0.5));
    } else if (draw < 0.11) {
      this.#order(`cus_${this.#pick(CUSTOMERS)}`);
    } else if (draw < 0.13) {
      this.members.act();
    } else if (draw < 0.21) {
      const event = random.chance(0.5) ? "charge.succeeded" : "charge.refunded";
      const { id } = stripe.create("charge", { customer: `cus_${this.#pick(CUSTOMERS)}` }, { event });
      if (this.widened || event === "charge.succeeded") this.owed.ledger.add(id);
    } else if (draw < 0.24) {
      this.branch.act();
    } else {
      const id = this.#credit("invoice", "invoice.paid", { status_transitions: { paid_at: 1 } });
      if (this.widened) this.owed.audits.add(id);
    }
  }

  /** Half of the subscription changes, and a fifth of the credits, fall on a few customers. */
  #pick(all, busy) {
    return Math.floor(this.random.next() * (this.random.chance(busy) ? BUSY_CUSTOMERS : all));
  }

  /** An event for which the shop owes a credit and a mail. Returns its object's id. */
  #credit(kind, event, fields) {
    const { stripe, random } = this;
    const fails = random.chance(0.01) ? (random.chance(0.5) ? "before the commit" : "after the commit") : null;
    const customer = `cus_${this.#pick(CUSTOMERS, 0.2)}`;
    const { id } = stripe.create(kind, { customer, metadata: { fails }, ...fields }, { event });
    this.payments.add(id);
    return id;
  }

  #order(customer) {
    const paid = { customer, mode: "payment", status: "complete", payment_status: "paid" };
    const { id } = this.stripe.create("checkout.session", paid, { event: "checkout.session.completed" });
    this.payments.add(id);
    this.owed.orders.add(id);
    return id;
  }

  #changeSubscription(n) {
    const id = `sub_${n}`;
    const metadata = { version: (this.versions.get(id) ?? 0) + 1 };
    this.versions.set(id, metadata.version);
    if (metadata.version > 1) this.stripe.update(id, { metadata });
    else this.stripe.create("subscription", { id, customer: `cus_${n}`, status: "active", items: [], metadata });
  }

  #send(events) {
    this.#unanswered += events.length;
    this.#queue.push(...events);
    while (this.#senders < SENDERS && this.#queue.length > 0) void this.#sender();
  }

  async #sender() {
    this.#senders++;
    for (let event; (event = this.#queue.shift());) {
      const status = await this.fleet.balance((port) => post(port, JSON.stringify(event, null, 2)));
      this.deliveries++;
      if (status === 200) {
        this.acknowledged.add(event.data.object.id);
        this.#unanswered--;
      } else {
        this.#queue.push(event);
        await sleep(200);
      }
    }
    this.#senders--;
  }
}
