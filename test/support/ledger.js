/*
 * A random history of payments and money back, and a ledger of what each payment must come to. The ledger is written
 * when something is done at Stripe, and uses nothing of the inbox. The property test and the fault campaign share it.
 */

const CREDITS_A_MONTH = 100;
const MONTHS = { week: 12 / 52, month: 1, year: 12 };

export class Ledger {
  /** Every payment that was begun. Those that are `paid` count. */
  entries = [];
  #subscriptions = [];
  #soon = [];
  #later = [];

  /** `acts` are the options of `merchant`. A user's id is the Checkout reference, or else `metadata.user`. */
  constructor(stripe, random, { users, ...acts }) {
    Object.assign(this, { random, users, acts: stripe.merchant(acts), get: (id) => stripe.get(id, acts) });
  }

  /** Does one thing at Stripe. */
  act() {
    if (this.random.chance(0.5)) this.pause();
    if (this.random.chance(this.#later.length / (this.#later.length + 8))) return this.#later.shift()();
    const user = this.#pick(this.users);
    const [subscription, entry] = [this.#pick(this.#subscriptions), this.#pick(this.entries.filter(isPaid).slice(-8))];
    const draw = this.random.next();
    if (draw < 0.45 && entry) this.#takeBack(entry);
    else if (draw < 0.7 && subscription) this.#bill(subscription);
    else if (draw < 0.8) this.#signUp(user);
    else this.#sell(user);
  }

  /** Ends what takes only seconds. Call it before the clock moves. */
  pause() {
    for (const act of this.#soon.splice(0)) act();
  }

  finish() {
    this.pause();
    while (this.#later.length > 0) this.#later.shift()();
  }

  #pick(list) {
    return list[Math.floor(this.random.next() * list.length)];
  }

  #oneOf(...acts) {
    return this.#pick(acts)();
  }

  #enter(user, what, payment, { months = 0, slack = 0 } = {}) {
    const entry = { user, story: [what], payment, months, slack, paid: false, causes: [], charges: [] };
    this.entries.push(entry);
    return entry;
  }

  /** `parts` are what can be refunded and disputed. */
  #paid(entry, parts = [entry.payment]) {
    entry.paid = true;
    for (const part of parts) if (part.amount > 0) entry.charges.push({ part, left: part.amount });
  }

  #afterwards(entry, what, act) {
    this.#later.push(() => (entry.story.push(what), act()));
  }

  #awaitDebit(entry, succeeded = () => {}) {
    if (this.random.chance(0.25)) this.#afterwards(entry, "the debit fails", () => entry.payment.fail());
    else this.#afterwards(entry, "the debit succeeds", () => (entry.payment.succeed(), this.#paid(entry), succeeded()));
  }

  #sell(user) {
    const { acts, random } = this;
    const [customer, metadata] = [`cus_${user}`, { user }];
    const way = this.#pick(["card", "card", "hold", "hold", "debit"]);
    const how = { amount: 1900, hold: way === "hold", debit: way === "debit" };
    const taken = (what, payment) => {
      const entry = this.#enter(user, `${what} by ${way}`, payment);
      if (way === "card") this.#paid(entry);
      else if (way === "debit") this.#awaitDebit(entry);
      else this.#capture(entry);
    };
    const order = () => acts.order(user, { ...how, customer: this.#pick([null, customer]) });
    this.#oneOf(
      () => taken("an order", order()),
      () => taken("an order", order()),
      () => taken("an order with an invoice", acts.order(user, { ...how, customer, invoice: true })),
      () => taken("a PaymentIntent", acts.elements({ ...how, customer, metadata })),
      () => {
        const amount = this.#pick([40, 2500]);
        this.#collect(user, `an invoice of ${amount}`, (open) => acts.invoice(customer, amount, { metadata, ...open }));
      },
      () => {
        const free = () => acts.order(user, { amount: 0, customer, invoice: random.chance(0.5) });
        if (random.chance(0.5)) this.#paid(this.#enter(user, "a free order", free()));
        else this.#paid(this.#enter(user, "a bare charge", acts.charge({ customer, metadata })));
      },
    );
  }

  #capture(entry) {
    const { payment } = entry;
    const last = (amount) => this.#afterwards(entry, `${amount} captured`, () => (payment.capture(amount), paid()));
    const paid = () => this.#paid(entry);
    this.#oneOf(
      () => last(1900),
      () => last(1200),
      () => this.#afterwards(entry, "released", () => payment.release()),
      () => {
        this.#afterwards(entry, "1000 captured at first", () => payment.capture(1000, { final: false }));
        last(500);
      },
    );
  }

  #signUp(user) {
    const { acts, random } = this;
    const interval = this.#pick(["month", "month", "month", "year", "week"]);
    const plan = { interval, metered: random.chance(0.1), quantity: this.#pick([1, 1, 3]) };
    const options = {
      customer: random.chance(0.2) ? "cus_team" : `cus_${user}`,
      quantity: plan.quantity,
      trialDays: this.#pick([0, 0, 0, 14]),
      percentOff: this.#pick([0, 0, 0, 50, 100]),
      debit: random.chance(0.2),
      lag: random.chance(0.5),
    };
    const made = acts.subscribe(user, { ...options, price: acts.price({ interval, metered: plan.metered }) });
    const subscription = { user, made, ...plan, inTrial: options.trialDays > 0, left: 1, unbilled: 0, slack: 0 };
    const months = subscription.inTrial ? 0 : monthsOf(subscription);
    const entry = this.#enter(user, `a sign-up ${JSON.stringify({ ...plan, ...options })}`, made.first, { months });
    const begin = () => this.#subscriptions.push(subscription);
    this.#soon.push(() => {
      made.complete();
      if (options.debit && made.first.intent) return this.#awaitDebit(entry, begin);
      this.#paid(entry);
      begin();
    });
  }

  #bill(subscription) {
    const { user, made, interval } = subscription;
    const invoice = (what, months, act) => {
      const bought = { months: subscription.unbilled + months, slack: subscription.slack };
      Object.assign(subscription, { unbilled: 0, slack: 0 });
      this.#collect(user, what, act, bought);
    };
    if (subscription.inTrial || subscription.metered || this.random.chance(0.5)) {
      Object.assign(subscription, { inTrial: false, left: 1 });
      const more = { usage: this.#pick([0, 2]), extra: this.#pick([0, 0, 300]) };
      return invoice("a renewal", monthsOf(subscription), (how) => made.renew({ ...more, ...how }));
    }

    const [old, left] = [monthsOf(subscription), subscription.left * this.#pick([0.5, 0.9])];
    const next = { quantity: this.#pick([1, 2, 5]), left };
    const price = this.acts.price({ interval, amount: this.#pick([900, 2900]) });
    Object.assign(subscription, next);
    // From the 31st to the 28th, a line does not show how long the whole month was.
    const { current_period_start: start, current_period_end: end } = this.get(made.id).items[0];
    if (new Date(start * 1000).getUTCDate() !== new Date(end * 1000).getUTCDate() && interval !== "week")
      subscription.slack += 0.1 * (old + monthsOf(subscription));
    const prorated = left * (monthsOf(subscription) - old);
    this.#oneOf(
      () => invoice("a change of plan", prorated, (how) => made.change({ ...next, price, ...how })),
      () => {
        made.change({ ...next, price, prorate: "later" });
        subscription.unbilled += prorated;
      },
      () => {
        subscription.left = 1;
        invoice("a new cycle", monthsOf(subscription) - left * old, (how) => made.restart({ ...next, price, ...how }));
      },
    );
  }

  /** Makes an invoice, and has it paid in one of many ways. */
  #collect(user, what, make, bought) {
    const { acts, random } = this;
    const payment = make({ open: true });
    const entry = this.#enter(user, what, payment, bought);
    const due = this.get(payment.id).amount_remaining;
    if (due === 0) return this.#paid(entry);
    const pay = () => (payment.pay(), this.#paid(entry));
    if (random.chance(0.5)) return pay();

    const third = Math.floor(due / 3);
    const then = (text, act) => this.#afterwards(entry, text, act);
    this.#oneOf(
      () => (payment.pay({ debit: true }), this.#awaitDebit(entry)),
      () => (payment.markUncollectible(), then("paid though uncollectible", pay)),
      () => then("voided", () => payment.void()),
      () => then("paid outside", () => (payment.payOutside({ record: random.chance(0.5) }), this.#paid(entry))),
      () => (acts.creditNote(payment, third), then("paid after a credit note", pay)),
      // With a balance, a credit note for what is due is not one for the whole invoice.
      () => (due === this.get(payment.id).total ? then("written off", () => this.#writeOff(entry, due)) : pay()),
      () => {
        const part = payment.payPart(third);
        const first = { part, left: third };
        entry.story.push(`${third} paid at first`);
        entry.charges.push(first);
        if (random.chance(0.5)) this.#refund(entry, first);
        then("the rest paid", () => this.#paid(entry, [payment.payPart(due - third)]));
      },
    );
  }

  #writeOff(entry, due) {
    this.acts.creditNote(entry.payment, due);
    Object.assign(entry, { paid: true, writtenOff: true });
  }

  #takeBack(entry) {
    const charge = this.#pick(entry.charges);
    const isInvoice = entry.payment.id === entry.payment.invoice && entry.payment.total > 0;
    if (isInvoice && this.random.chance(0.3)) this.#creditNote(entry, charge);
    else if (charge && !charge.disputed && this.random.chance(0.35)) this.#dispute(entry, charge);
    else if (charge?.left > 0 && !charge.disputed) this.#refund(entry, charge);
    else if (this.random.chance(0.1)) {
      this.acts.refundCashBalance(`cus_${entry.user}`, 100);
      this.#fromBalances += 100;
    }
  }

  #fromBalances = 0;

  /** The cash that has come in, and that which has gone back and stayed there. */
  cash() {
    const paid = this.entries.filter(isPaid);
    const back = paid.flatMap(({ causes }) => causes.filter(({ stands, cash }) => stands && cash));
    return {
      in: paid.reduce((all, { payment }) => all + payment.amount, 0),
      back: sum(back, "amount") + this.#fromBalances,
    };
  }

  #cause(entry, what, amount, { stands = true, cash = true } = {}) {
    const cause = { amount, stands, cash };
    entry.causes.push(cause);
    entry.story.push(`${what} of ${amount}`);
    return cause;
  }

  #refund(entry, charge) {
    // 700 is also what a partial capture leaves.
    const amount = Math.min(charge.left, this.#pick([100, 700, Math.ceil(charge.left / 2), Infinity]));
    const pending = this.random.chance(0.25);
    const refund = this.acts.refund(charge.part, amount, { pending });
    const cause = this.#cause(entry, pending ? "a pending refund" : "a refund", amount, { stands: !pending });
    charge.left -= amount;
    if (pending && this.random.chance(0.7))
      this.#afterwards(entry, "the refund succeeds", () => (refund.succeed(), (cause.stands = true)));
    this.#mayFail(entry, charge, refund, cause);
  }

  #mayFail(entry, charge, refund, cause) {
    if (!this.random.chance(0.3)) return;
    this.#afterwards(entry, `the refund of ${cause.amount} fails`, () => {
      refund.fail();
      cause.stands = false;
      charge.left += cause.amount;
    });
  }

  /** It is for the whole charge, whatever has been refunded. */
  #dispute(entry, charge) {
    const { acts, random } = this;
    const { amount } = charge.part;
    charge.disputed = true;
    if (entry.causes.length === 0 && random.chance(0.3)) {
      const how = this.#pick(["block", "refund", "resolution"]);
      acts.preventDispute(charge.part, { amount, [how]: true });
      return this.#cause(entry, `a dispute prevented by a ${how}`, amount, { stands: how !== "block" });
    }
    const dispute = acts.dispute(charge.part, amount);
    const cause = this.#cause(entry, "a dispute", amount, { stands: false });
    for (const end of this.#pick([["lose"], ["lose"], ["win"], ["lose", "win"], []]))
      this.#afterwards(entry, `${end} it`, () => (dispute[end](), (cause.stands = end === "lose")));
  }

  #creditNote(entry, charge) {
    const { payment } = entry;
    const most = payment.total - (entry.credited ?? 0);
    const amount = Math.min(most, this.#pick([200, Infinity]));
    if (amount === 0) return;
    entry.credited = (entry.credited ?? 0) + amount;
    const refund = charge && !charge.disputed ? Math.min(charge.left, amount, this.#pick([0, 50, Infinity])) : 0;
    const note = this.acts.creditNote(refund ? charge.part : payment, amount, { refund });
    const cause = this.#cause(entry, "a credit note", amount - refund, { cash: false });
    if (refund > 0) {
      charge.left -= refund;
      this.#mayFail(entry, charge, note.refund, this.#cause(entry, "with a refund", refund));
    } else if (this.random.chance(0.4))
      this.#afterwards(entry, "the credit note is voided", () => (note.void(), (cause.stands = false)));
  }

  /**
   * How the application's books, oldest first, and the rows of the `money` view differ from the ledger, in words.
   * A user's sums are those of their payments, so it compares each payment.
   */
  differences(books, money, { creditsWithin = 0.1 } = {}) {
    const paid = this.entries.filter(isPaid);
    const known = new Set(paid.map(({ payment }) => payment.id));
    const [booksOf, moneyOf] = [books, money].map(byPayment);
    // A refund of no payment is a row of its own in the view.
    const strays = [...books, ...money.filter(({ kind, payment_id }) => kind !== "refund" || payment_id !== null)]
      .filter(({ payment_id }) => !known.has(payment_id))
      .map((row) => `This belongs to no payment: ${JSON.stringify(row)}`);
    return paid
      .flatMap((entry) => {
        const { id } = entry.payment;
        const wrong = compare(entry, booksOf.get(id) ?? [], moneyOf.get(id) ?? [], creditsWithin);
        return wrong.length > 0 ? `${id} (${entry.story.join(", ")}): ${wrong.join("; ")}` : [];
      })
      .concat(strays);
  }
}

const isPaid = ({ paid }) => paid;
const sum = (rows, field) => rows.reduce((total, row) => total + Number(row[field]), 0);
const monthsOf = ({ interval, quantity, metered }) => (metered ? 0 : MONTHS[interval] * quantity);

function byPayment(rows) {
  const groups = new Map();
  for (const row of rows) groups.set(row.payment_id, [...(groups.get(row.payment_id) ?? []), row]);
  return groups;
}

function compare({ user, payment, months, slack, causes, writtenOff }, books, money, creditsWithin) {
  const wrong = [];
  const check = (what, found, right, within = 1e-9) => {
    if (found !== right && !(Math.abs(found - right) <= within)) wrong.push(`${what} is ${found}, and not ${right}`);
  };
  const standing = causes.filter(({ stands }) => stands);
  const returned = Math.min(payment.total, sum(standing, "amount"));
  const share = returned && returned / payment.total;
  const cashBack = standing.filter(({ cash }) => cash);
  check("the view's cash", sum(money, "amount"), payment.amount - sum(cashBack, "amount"));
  check("the view's count of the payment", money.filter(({ id }) => id === payment.id).length, 1);

  // What has gone back in full before any handler began is skipped.
  if (writtenOff) check("the count of runs", books.length, 0);
  if (writtenOff || (share === 1 && books.length === 0)) return wrong;
  if (books[0]?.id !== payment.id) return [...wrong, "onPayment did not come first, or never"];
  check("the count of repeated runs", books.length - new Set(books.map(({ id }) => id)).size, 0);
  check("the cash", books[0].cash, payment.amount);
  check("the sum of amounts", sum(books, "amount"), payment.total - returned);
  check("the last share", books.at(-1).share, share);
  check(
    "the credits",
    books.at(-1).credits,
    CREDITS_A_MONTH * months * (1 - share),
    creditsWithin + CREDITS_A_MONTH * slack,
  );
  for (const row of [...books, ...money]) check(`the user of ${row.id}`, row.user_id, user);
  return wrong;
}
