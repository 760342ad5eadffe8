import { business } from "../../test/support/business.js";

const MEMBERS = 200;
const NEVER_RAISED = 0.05;

/** Sign-ups, renewals, captures, refunds and disputes, some of which raise no event. It remembers each member's balance. */
export class Members {
  balances = new Map();
  movements = 0;
  #purchases = [];
  #subscriptions = [];
  #later = [];

  /** `onOrder` gets the id of each Checkout Session when it is paid. */
  constructor(stripe, random, onOrder) {
    Object.assign(this, { random, onOrder });
    this.acts = business(stripe, { raises: (type) => type !== "charge.succeeded" && !random.chance(NEVER_RAISED) });
  }

  act() {
    const { acts, random } = this;
    if (this.#later.length > 3) return this.#later.shift()();
    const pick = (list) => list[Math.floor(random.next() * list.length)];
    const member = `member_${Math.floor(random.next() * MEMBERS)}`;
    const [draw, purchase, subscribed] = [random.next(), pick(this.#purchases), pick(this.#subscriptions)];
    if (draw < 0.2 || !subscribed) {
      const { session, subscription, invoice, complete } = acts.signUp(member, `cus_${member}`);
      this.#later.push(() => {
        complete();
        this.onOrder(session);
        this.#subscriptions.push({ member, subscription });
        this.#paid(member, invoice);
      });
    } else if (draw < 0.5) {
      this.#paid(subscribed.member, acts.bill(subscribed.subscription, 900));
    } else if (draw < 0.7) {
      const order = acts.order(member, { later: true });
      this.#later.push(() => (order.capture(), this.onOrder(order.id), this.#paid(member, order)));
    } else if (draw < 0.9) {
      acts.refund(purchase.payment, 100);
      this.#move(purchase.member, -100);
    } else {
      const dispute = acts.dispute(purchase.payment, 50);
      this.#later.push(() => (dispute.close("lost"), this.#move(purchase.member, -50)));
    }
  }

  finish() {
    for (const act of this.#later.splice(0)) act();
  }

  #paid(member, payment) {
    this.#purchases.push({ member, payment });
    this.#move(member, payment.amount);
  }

  #move(member, amount) {
    this.movements++;
    this.balances.set(member, (this.balances.get(member) ?? 0) + amount);
  }
}
