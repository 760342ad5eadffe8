// The real 0.2.0 is still up when this code changes the schema.
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, onTestFinished, test } from "vitest";
import { available } from "../support/available.js";
import { HOUR, moveClock } from "../support/clock.js";
import { snapshot } from "../support/events.js";
import { installation, TODAY } from "../support/upgrade.js";

describe.skipIf(!available.postgres)("a 0.2.0 process that is still up", () => {
  test("loses and doubles nothing of a stream of deliveries", async () => {
    const t = await installation("postgres", ({ on }, { write, calls }) => ({
      worker: true,
      retry: { delayMs: () => 0 },
      handlers: {
        credits: on("invoice.paid", async ({ event, transaction, step }) => {
          await transaction("credit", (db) => write(db, event.id).then(() => sleep(10)));
          await step("mail", () => sleep(20, calls.push(`mail ${event.id}`)));
        }),
        plain: on("invoice.paid", ({ event }) => sleep(20, calls.push(`plain ${event.id}`))),
      },
    }));
    const [before, after] = [await t.start("0.2.0"), t.open(TODAY)];

    const events = Array.from({ length: 300 }, () => snapshot("invoice.paid"));
    const refused = [];
    let upgraded;
    for (const [index, event] of events.entries()) {
      if (index === 100) upgraded = after.inbox.start();
      if (index === 200) await upgraded;
      if ((await before.deliver(event)) !== 200) refused.push(event);
    }
    expect(refused.length).toBeGreaterThanOrEqual(100);
    for (const event of refused) expect(await after.deliver(event)).toBe(200);
    await expect.poll(t.unfinished).toEqual([]);

    const ids = events.map(({ id }) => id).sort();
    expect(await t.effects()).toEqual(ids);
    expect(t.world.calls.sort()).toEqual(["mail", "plain"].flatMap((what) => ids.map((id) => `${what} ${id}`)));
  });

  test("lets the upgrade through while it works without a break", async () => {
    const t = await installation("postgres", ({ on, onChange, onCheckoutPaid }, { write }) => {
      const work = async ({ user, transaction, step }) => {
        await transaction({ once: String(Math.random()) }, (db) => write(db, "it"));
        await step("mail", () => user());
      };
      return {
        worker: true,
        readsPerSecond: Infinity,
        findUser: () => "ann",
        handlers: { all: on("*", work), orders: onCheckoutPaid(work), plans: onChange("subscription", work) },
      };
    });
    const before = await t.start("0.2.0");
    const shop = t.stripe.merchant();
    let isUpgraded = false;
    const senders = Array.from({ length: 4 }, async () => {
      while (!isUpgraded) {
        if (t.stripe.pending.length === 0) for (const buy of [shop.order, shop.subscribe]) buy("ann");
        await before.deliver(t.stripe.pending.shift());
      }
    });
    await expect.poll(t.effects).not.toEqual([]);
    const upgraded = t.command(TODAY, "migrate").finally(() => (isUpgraded = true));
    await Promise.all([upgraded, ...senders]);
    expect(await upgraded).toContain("has been upgraded");
  });

  test("ends the attempts that it has begun in its own way, also long after their first lease", async () => {
    const t = await installation("postgres", ({ on }, { write, calls, pass }) => ({
      worker: true,
      leaseMs: 1500,
      retry: { delayMs: () => 3600_000 },
      handlers: {
        it: on("invoice.paid", async ({ event, transaction, step, skip, giveUp, retryLater }) => {
          const { id } = event.data.object;
          const wait = () => pass(calls.push(id));
          if (id === "step") return step("a", wait);
          if (id === "once") return step({ once: "a" }, wait);
          if (id === "transaction") return transaction("a", (db) => write(db, id).then(wait));
          await wait();
          if (id === "skipped") skip("Not ours.");
          if (id === "dead") giveUp("No.");
          if (id === "later") retryLater(3600_000);
          if (id === "failed") throw new Error("Down.");
        }),
      },
    }));
    let resolve;
    const promise = new Promise((open) => (resolve = open));
    onTestFinished(resolve);
    t.world.pass = () => promise;
    const before = await t.start("0.2.0");
    const ids = ["dead", "failed", "later", "once", "plain", "skipped", "step", "transaction"];
    for (const id of ids) await before.deliver(snapshot("invoice.paid", { id }));
    await expect.poll(() => t.world.calls).toHaveLength(ids.length);

    await t.start(TODAY);
    await sleep(4000);
    resolve();
    await expect.poll(() => t.sql("select from stripe_inbox.runs where state = 'running'")).toEqual([]);
    expect(t.world.calls.sort()).toEqual(ids);
    expect(await t.effects()).toEqual(["transaction"]);
    expect((await t.unfinished()).map((run) => `${run.object_id} ${run.blocked_by}`)).toEqual([
      "dead person",
      "failed retry",
      "later later",
    ]);
    expect(await t.sql("select from stripe_inbox.attempts")).toHaveLength(ids.length);
  });

  test("does not take money back before the purchase has been handled", async () => {
    const t = await installation("postgres", ({ onCheckoutPaid, onRefund }, { calls }) => ({
      handlers: {
        orders: onCheckoutPaid(({ giveUp }) => giveUp("No.")),
        refunds: onRefund(() => void calls.push("refund")),
      },
    }));
    const before = await t.start("0.2.0");
    t.stripe.create("payment_intent", { id: "pi_1", status: "succeeded" }, { event: false });
    t.stripe.create("charge", { id: "ch_1", payment_intent: "pi_1" }, { event: false });
    t.session("cs_1", { payment_intent: "pi_1" });
    await t.stripe.deliver();
    await before.inbox.drain();

    t.stripe.create("refund", { charge: "ch_1", payment_intent: "pi_1", amount: 1, status: "succeeded" });
    await t.stripe.deliver();
    await before.inbox.drain();

    // The refund looks again, and is held up until the schema has changed.
    await moveClock(HOUR);
    const lock = await before.inbox.pool.connect();
    await lock.query("begin; lock table stripe_inbox._links");
    void before.inbox.drain().catch(() => {});
    await expect.poll(() => t.sql("select from pg_locks where not granted")).toHaveLength(1);
    await lock.query(await t.command(TODAY, "migrate", "--sql")).finally(() => lock.release());

    await expect.poll(() => t.sql("select from stripe_inbox.runs where state = 'running'")).toEqual([]);
    expect(t.world.calls).toEqual([]);
    expect(await t.unfinished()).toMatchObject([{ state: "dead" }, { handler: "refunds", blocked_by: "purchase" }]);
  });
});
