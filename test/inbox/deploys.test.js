import { describe, expect, onTestFinished, test } from "vitest";
import { on, onChange, onCheckoutPaid } from "../../src/index.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { doReplay } from "../../src/operate/replay.js";
import { fakeStripe } from "../../src/testing/index.js";
import { prune } from "../../src/walks/prune.js";
import { DAY, HOUR, MINUTE, moveClock } from "../support/clock.js";
import { snapshot } from "../support/events.js";
import { open } from "../support/inbox.js";
import { cron, kinds, nothing, outcomes, replay, versions } from "../support/versions.js";

describe("a run", () => {
  test("of a type that only new code takes is not executed by old code", async () => {
    let balance = 0;
    const {
      all: [old, next],
      stripe,
      sendTo,
      drainAll,
    } = await versions(
      { credits: on("charge.succeeded", () => void balance++) },
      {
        credits: on(
          ["charge.succeeded", "charge.refunded"],
          ({ event }) => void (balance += event.type === "charge.refunded" ? -1 : 1),
        ),
      },
    );
    for (const version of [next, old]) {
      for (let n = 0; n < 20; n++)
        stripe.update(stripe.create("charge", {}, { event: "charge.succeeded" }).id, {}, { event: "charge.refunded" });
      await sendTo(version);
    }
    expect(await old.inbox.drain()).toEqual({ drained: true });
    expect(balance).toBe(40);
    await drainAll();
    expect(balance).toBe(0);
  });

  test.each([
    ["kind", onChange("product", nothing)],
    ["format", on("v1.*", nothing)],
    ["trigger", on("*", nothing)],
  ])("waits for its own code when the name has gone to another %s, and says so", async (_, other) => {
    const {
      all: [old, next],
      stripe,
      sendTo,
      deploy,
    } = await versions({ it: onChange("customer", nothing) }, { it: other });
    stripe.create("customer");
    await sendTo(old);
    await next.inbox.drain();
    expect(await next.runs()).toContainEqual(expect.objectContaining({ state: "pending", attempts: 0 }));
    await moveClock(HOUR);
    const later = await deploy({ it: other });
    await cron(later);
    expect(kinds(later)).toContain("unknown_handler");
  });
});

describe("catch-up", () => {
  test("gives new handlers what an old instance took, once, in the background", async () => {
    const seen = [];
    const handlers = {
      orders: onCheckoutPaid(() => void seen.push("order")),
      dunning: on("invoice.payment_failed", () => void seen.push("dunning")),
      access: onChange("subscription", ({ object }) => void seen.push(object.status)),
    };
    const {
      all: [old, next],
      stripe,
      sendTo,
      order,
      deploy,
      drainAll,
    } = await versions({}, handlers);
    const { id } = stripe.create("subscription", { status: "active" });
    await sendTo(next);
    await next.inbox.drain();

    order();
    stripe.create("invoice", {}, { event: "invoice.payment_failed" });
    stripe.delete(id);
    await sendTo(old, { twin: 1, duplicate: 1 });
    await Promise.all([1, 2].map(() => deploy(handlers, { worker: true, duties: true })));
    await expect.poll(() => seen).toHaveLength(4);
    await drainAll();
    expect(seen.sort()).toEqual(["active", "canceled", "dunning", "order"]);
    expect(await next.inbox.objects.get("subscription", id)).toMatchObject({ status: "canceled" });
  });

  test("goes through a long rollback in batches, and through two newer versions", async () => {
    const kept = on("*", nothing);
    const {
      all: [old, ...newer],
    } = await versions({ kept }, { kept, a: kept }, { kept, a: kept, b: kept });
    await Promise.all(Array.from({ length: 450 }, () => old.deliver(snapshot())));
    await Promise.all(newer.map(({ inbox }) => inbox.drain()));
    await newer[1].inbox.drain();
    expect(
      await old.sql("select handler, count(*)::int from $s.runs where state = 'done' group by 1 order by 1"),
    ).toEqual(["a", "b", "kept"].map((handler) => ({ handler, count: 450 })));
  });

  test("keeps pruning away from what an absent handler has missed", async () => {
    const {
      all: [old, next],
    } = await versions({}, { added: on("*", nothing) });
    await old.handle(snapshot());
    const pruneAll = () => prune(servicesOf(old.inbox).db, new Date(Date.now() + 60_000));
    expect(await pruneAll()).toBe(0);
    await next.inbox.drain();
    expect([await outcomes(next), await pruneAll()]).toEqual([["added done"], 1]);
  });

  test.each([
    [6, ["added done"], []],
    [8, [], ["handler_returned"]],
  ])("after an absence of %i days", async (days, runs, alerts) => {
    const handlers = { added: on("*", nothing) };
    const {
      all: [old],
      deploy,
    } = await versions({}, handlers);
    await old.handle(snapshot());
    await moveClock(days * DAY);
    const back = await deploy(handlers);
    await back.inbox.drain();
    expect([await outcomes(back), kinds(back)]).toEqual([runs, alerts]);
    for (const { message } of back.alerts) expect(message).toContain("replay --handler added --since");
  });

  test("is done after a delivery where the process freezes", async () => {
    const handlers = { added: on("*", nothing) };
    const {
      all: [old],
      deploy,
    } = await versions({}, handlers);
    await old.deliver(snapshot());
    const next = await deploy(handlers, { serverless: true, worker: true });
    await next.deliver(snapshot());
    expect(await outcomes(next)).toEqual(["added done", "added done"]);
  });
});

test("lets replay give a new payment handler the orders from before its time", async () => {
  const {
    all: [old],
    sendTo,
    order,
    deploy,
  } = await versions({});
  order();
  await sendTo(old);
  const next = await deploy({ orders: onCheckoutPaid(nothing) });
  expect([
    await doReplay(servicesOf(next.inbox), replay("orders")),
    await next.inbox.drain(),
    await outcomes(next),
  ]).toEqual([1, { drained: true }, ["orders done"]]);
});

describe("recovery", () => {
  test.each([
    ["a handler", { disputes: on("charge.dispute.created", nothing) }],
    ["a type", { kept: on(["customer.created", "charge.dispute.created"], nothing) }],
  ])("keeps its place for %s that rolled-back code sweeps past", async (_, added) => {
    const kept = { kept: on("customer.created", nothing) };
    const { stripe, deploy } = await versions(kept, { ...kept, ...added });
    await moveClock(HOUR);
    stripe.create("dispute");
    await moveClock(5 * HOUR);
    await cron(await deploy(kept));
    await moveClock(2 * MINUTE);

    const next = await deploy({ ...kept, ...added });
    await cron(next);
    expect(await outcomes(next)).toEqual([`${Object.keys(added)[0]} done`]);
  });

  test("goes on from where the last version had come", async () => {
    const kept = { kept: on("customer.created", nothing) };
    const { stripe, deploy, all } = await versions(kept);
    await moveClock(10 * DAY);
    await cron(all[0]);
    stripe.requests.length = 0;
    await cron(await deploy({ ...kept, added: on("product.created", nothing) }));
    const [, from] = /gte%5D=(\d+)/.exec(stripe.requests.find(({ path }) => path.startsWith("/v1/events")).path);
    expect(Date.now() - from * 1000).toBeLessThan(2 * HOUR);
  });

  test("gives a handler's new name the order that was dropped just before the deploy", async () => {
    const { order, deploy } = await versions({ orders: onCheckoutPaid(nothing) });
    await moveClock(DAY);
    order();
    await moveClock(5 * MINUTE);
    const next = await deploy({ fulfil: onCheckoutPaid(nothing) });
    await next.inbox.recover();
    await next.inbox.drain();
    expect(await outcomes(next)).toEqual(["fulfil done"]);
  });
});

describe("a schema", () => {
  async function account(apiKey, secret, seed) {
    const stripe = await fakeStripe({ seed });
    onTestFinished(() => stripe.close());
    Object.assign(stripe.options, { apiKey, secret });
    return stripe;
  }
  const restricted = (stripe, id) => {
    const message = `The provided key does not have the required permissions for this endpoint on account '${id}'.`;
    stripe.intercept = ({ path }) => path === "/v1/account" && { status: 403, body: { error: { message } } };
  };

  test.each([
    ["secret keys", nothing],
    ["restricted keys", restricted],
  ])("refuses a second Stripe account, with %s", async (_, prepare) => {
    const [one, two] = [await account("sk_test_one", "whsec_one", 1), await account("sk_test_two", "whsec_two", 2)];
    prepare(one, "acct_one");
    prepare(two, "acct_two");
    const first = await open(one.options);
    await first.inbox.start();
    const second = await open({ ...two.options, schema: first.schema });
    await expect(second.inbox.start()).rejects.toMatchObject({
      code: "wrong_account",
      message: expect.stringContaining("schema option"),
    });
    two.endpoint = second.inbox;
    two.create("customer");
    expect(await two.deliver()).toMatchObject([{ status: 500 }]);
  });

  test.each([
    ["with a new secret too", "whsec_new", false],
    ["while Stripe is down", "whsec_one", true],
  ])("takes a rolled key, %s", async (_, secret, down) => {
    const first = await open((await account("sk_test_one", "whsec_one", 1)).options);
    await first.inbox.start();
    const rolled = await account("sk_test_rolled", secret, 1);
    rolled.intercept = () => down && { status: 500 };
    await expect(
      (await open({ ...rolled.options, schema: first.schema, worker: false })).inbox.start(),
    ).resolves.toBeUndefined();
  });
});
