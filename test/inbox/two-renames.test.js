import { describe, expect, test } from "vitest";
import { on, onChange, onCheckoutPaid } from "../../src/index.js";
import { open, openWithStripe } from "../support/inbox.js";

const paid = { mode: "payment", status: "complete", payment_status: "paid" };

describe.each([
  ["payment", onCheckoutPaid, "checkout.session", paid, "checkout.session.completed"],
  ["change", (...args) => onChange("subscription", ...args), "subscription", {}, "customer.subscription.created"],
])("one deploy renames two handlers, and turns one from `on` into a %s handler", (_, follow, kind, fields, event) => {
  test.each([
    ["old", 0],
    ["new", 1],
  ])("and nobody is asked when the %s code has worked first", async (_, first) => {
    const done = [];
    const [ship, mail] = ["ship", "mail"].map((what) => () => void done.push(what));
    const old = await openWithStripe({ worker: false, handlers: { orders: on(event, ship), mails: on(event, mail) } });
    const { stripe, schema } = old;
    const handlers = {
      fulfil: on(event, ship, { formerly: ["orders"] }),
      thanks: follow(mail, { formerly: ["mails"] }),
    };
    const both = [old.inbox, (await open({ ...stripe.options, schema, worker: false, handlers })).inbox];
    for (const inbox of both) await inbox.start();

    Object.assign(stripe, { endpoint: both[first], afterDelivery() {} });
    stripe.create(kind, fields, { event });
    await stripe.deliver();
    for (const inbox of [both[first], both[1 - first], ...both]) await inbox.drain();
    const unfinished = (await old.runs()).filter(({ state }) => state !== "done" && state !== "skipped");
    expect([done.sort(), unfinished]).toEqual([["mail", "ship"], []]);
  });
});
