// A real release writes runs of every type and state, and this code goes on with them.
import { describe, expect, test } from "vitest";
import { DAY, HOUR, MINUTE, moveClock } from "../support/clock.js";
import { engines } from "../support/command.js";
import { snapshot } from "../support/events.js";
import { installation, mainEngines, TODAY } from "../support/upgrade.js";

const PATHS = [["0.1.0"], ["0.2.0"], ["0.1.0", "0.2.0"]];
const onEachEngine = (paths, all = mainEngines) =>
  all.flatMap((engine) => paths.map((path) => [path.join(", "), engine, path]));

/** While the world is broken, an object's id says how its run ends. */
function shop({ on, onChange, onCheckoutPaid, onRefund }, world) {
  const work = async ({ id }, { transaction, step, skip, giveUp, retryLater, user }) => {
    const ends = (how) => world.broken && id.includes(how);
    if (id.includes("skipped")) skip("Not ours.");
    if (id.includes("user")) await user?.();
    await transaction({ once: `credit ${id.replace("_again", "")}` }, (db) => world.write(db, `credit ${id}`));
    await transaction("book", (db) => world.write(db, `book ${id}`));
    await step("mail", async ({ idempotencyKey }) => {
      world.keys.push([id, idempotencyKey]);
      if (ends("retry")) throw new Error("Down.");
    });
    if (ends("later")) retryLater(3600_000);
    if (ends("dead")) giveUp("No.");
  };
  const all = onRefund && { accounts: "all" };
  return {
    retry: { delayMs: () => 3600_000 },
    ...(onRefund && { findUser: () => (world.broken ? null : "user_1") }),
    handlers: {
      invoices: on("invoice.paid", (context) => work(context.event.data.object, context), all),
      orders: onCheckoutPaid((context) => work(context.session, context), all),
      access: onChange("subscription", (context) => work(context.object, context), all),
      ...(onRefund && { refunds: onRefund((context) => work(context.refund, context)) }),
    },
  };
}

function createEach(t, name, how) {
  t.invoice(`in_${name}`, {}, how);
  t.session(`cs_${name}`, { payment_intent: `pi_${name}` }, how);
  t.stripe.create("payment_intent", { id: `pi_${name}`, status: "succeeded" }, { ...how, event: false });
  t.stripe.create("subscription", { id: `sub_${name}`, customer: `cus_${name}`, status: "active" }, how);
  return ["in", "cs", "sub"].map((prefix) => `${prefix}_${name}`);
}

const effectsOf = (ids) => ids.flatMap((id) => [`book ${id}`, `credit ${id}`]).sort();
const keysOf = (t, id) => t.world.keys.filter(([one]) => one === id).map(([, key]) => key);

async function readViews(t, views) {
  const rows = {};
  for (const view of views) rows[view] = await t.sql(`select * from stripe_inbox.${view} v order by v`);
  return rows;
}

test.each(onEachEngine(PATHS, engines))(
  "what %s stored opens whole, and nothing is repeated (%s)",
  async (_, engine, path) => {
    const t = await installation(engine, shop);
    const [first, last] = [path[0], path.at(-1)];
    let before = await t.start(first);
    const ids = ["done", "retry", "later", "dead"].flatMap((name) => createEach(t, name));
    ids.push(...createEach(t, "connected_retry", { account: "acct_1" }));
    createEach(t, "skipped");
    ids.push(t.session("cs_erased", { customer: "cus_erased" }).id);
    await t.stripe.deliver({ duplicate: 1, twin: 1 });
    await before.inbox.drain();
    await moveClock(MINUTE);
    await t.command(first, "erase", "cus_erased", "--yes");
    if (first !== last) before = await before.inbox.stop().then(() => t.start(last));

    const waits = {};
    if (last === "0.2.0") {
      ids.push(...createEach(t, "user"), ...createEach(t, "dead_dismissed"), "re_1");
      t.stripe.create("charge", { id: "ch_1", payment_intent: "pi_dead" }, { event: false });
      t.stripe.create("refund", { id: "re_1", charge: "ch_1", payment_intent: "pi_dead", status: "succeeded" });
      await t.stripe.deliver();
      await before.inbox.drain();
      for (const prefix of ["in", "cs", "sub"])
        await before.inbox.dismiss(`${prefix}_dead_dismissed`, { reason: "Ok" });
      Object.assign(waits, { in_user: "user", cs_user: "user", re_1: "purchase" });
    }
    await t.command(last, "pause", "access");
    ids.push(...createEach(t, "paused"));
    await t.stripe.deliver();
    await before.inbox.drain();
    ids.push(...createEach(t, "unread"));
    await t.stripe.deliver();
    await before.inbox.stop();
    ids.push(...createEach(t, "dropped"));
    await t.stripe.deliver({ drop: 1 });

    const views = ["events", "runs", "attempts", "objects", "subscriptions", ...(last === "0.2.0" ? ["payments"] : [])];
    const stored = await readViews(t, views);
    const after = await t.start(TODAY);
    const converted = await readViews(t, views);
    // A payment now counts before it has been read.
    converted.payments &&= converted.payments.filter(({ id }) => id !== "cs_unread");
    expect(converted).toMatchObject(stored);
    const blocks = { retry: "retry", connected_retry: "retry", later: "later", dead: "person" };
    for (const [name, block] of Object.entries(blocks))
      for (const prefix of ["in", "cs", "sub"]) waits[`${prefix}_${name}`] = block;
    expect(Object.fromEntries((await t.unfinished()).map((run) => [run.object_id, run.blocked_by]))).toMatchObject({
      ...waits,
      sub_paused: "pause",
    });

    t.world.broken = false;
    expect(await after.inbox.recover()).toEqual({ recovered: 3 });
    t.stripe.pending.push(...t.stripe.events);
    for (const id of ["cs_done", "cs_erased"])
      t.stripe.update(id, {}, { event: "checkout.session.async_payment_succeeded" });
    t.stripe.update("sub_done", {});
    t.invoice("in_done_again");
    await t.stripe.deliver({ twin: 1 });
    await t.command(TODAY, "resume", "access");
    await after.inbox.retry({ dead: true });
    for (const hours of [2, 24]) await moveClock(hours * HOUR).then(() => after.cron());

    expect(await t.unfinished()).toEqual([]);
    expect(await t.effects()).toEqual([...effectsOf(ids), "book in_done_again"].sort());
    for (const id of ids) {
      expect(keysOf(t, id), id).toHaveLength(id.includes("retry") ? 2 : 1);
      expect(new Set(keysOf(t, id)).size, id).toBe(1);
    }
    expect(await t.sql("select from stripe_inbox.objects where customer_id = 'cus_erased'")).toEqual([]);
    const status = await after.inbox.status();
    expect(status.ok, JSON.stringify(status)).toBe(true);
  },
);

describe.each(onEachEngine([["0.1.0"], ["0.2.0"]]))("after %s (%s)", (version, engine) => {
  test("runs that crashed in a step go on with the same idempotency key", async () => {
    const t = await installation(engine, ({ on, onChange, onCheckoutPaid }, world) => {
      const work = async ({ transaction, step }) => {
        await transaction("book", (db) => world.write(db, "book"));
        await step("mail", async ({ idempotencyKey }) => {
          world.keys.push(idempotencyKey);
          if (!world.broken) return;
          console.log(`key=${idempotencyKey}`);
          await new Promise(() => {});
        });
      };
      return { handlers: { a: on("invoice.paid", work), b: onCheckoutPaid(work), c: onChange("subscription", work) } };
    });
    const before = await t.start(version);
    createEach(t, "1");
    await t.stripe.deliver();
    await before.inbox.stop();
    const worker = t.spawnCommand(version, "work");
    const keysBefore = () => worker.output().match(/(?<=key=)\S+/g) ?? [];
    await expect.poll(keysBefore).toHaveLength(3);
    await worker.kill();

    t.world.broken = false;
    const after = await t.start(TODAY);
    expect((await t.unfinished()).map(({ state }) => state)).toEqual(["running", "running", "running"]);
    await moveClock(5 * MINUTE);
    await after.inbox.drain();
    expect(await t.unfinished()).toEqual([]);
    expect(await t.effects()).toEqual(["book", "book", "book"]);
    expect(t.world.keys.sort()).toEqual(keysBefore().sort());
  });

  test("a step that was redone keeps its new idempotency key, and the next redo gets another", async () => {
    const t = await installation(engine, ({ on, onChange, onCheckoutPaid }, world) => {
      const work = ({ id }, { step }) =>
        step("mail", ({ idempotencyKey }) => {
          if (world.isCommand || world.failing) throw new Error(idempotencyKey);
          world.keys.push([id, idempotencyKey]);
        });
      return {
        retry: { delayMs: () => 3600_000 },
        handlers: {
          a: on("invoice.paid", (context) => work(context.event.data.object, context)),
          b: onCheckoutPaid((context) => work(context.session, context)),
          c: onChange("subscription", (context) => work(context.object, context)),
        },
      };
    });
    const redo = async (by) => {
      for (const name of "abc") await t.command(by, "replay", "--handler", name, "--since=1d", "--redo=mail", "--yes");
    };
    const before = await t.start(version);
    const [done, failed] = [createEach(t, "1"), createEach(t, "2")];
    await t.stripe.deliver();
    await before.inbox.drain();
    await redo(version);
    t.world.failing = true;
    await before.inbox.drain();
    t.world.failing = false;
    for (const { id, data } of t.stripe.events)
      if (done.includes(data.object.id)) await t.command(version, "retry", id);
    await before.inbox.drain();
    await before.inbox.stop();
    const errors = await t.sql("select object_id, last_error from stripe_inbox.runs where state = 'pending'");
    expect(errors.map((run) => run.object_id).sort()).toEqual(failed.sort());

    const after = await t.start(TODAY);
    await moveClock(2 * HOUR);
    await after.inbox.drain();
    for (const run of errors) expect(run.last_error).toContain(keysOf(t, run.object_id)[1]);
    await redo(TODAY);
    await after.inbox.drain();
    for (const id of [...done, ...failed]) expect(new Set(keysOf(t, id)).size, id).toBe(3);
  });

  test("a payment is not handled again after pruning, or under a new name", async () => {
    const t = await installation(engine, shop);
    const before = await t.start(version);
    const pay = async (id, inbox) => {
      t.session(id);
      await t.stripe.deliver();
      await inbox.drain();
    };
    await pay("cs_pruned", before.inbox);
    await moveClock(100 * DAY);
    expect(await t.command(version, "prune")).toContain("Pruned 1 event");
    for (const id of ["cs_kept", "cs_retry"]) await pay(id, before.inbox);
    await before.inbox.stop();

    t.world.broken = false;
    const renamed = ({ onCheckoutPaid }) => ({
      handlers: { fulfil: onCheckoutPaid(({ session }) => t.world.calls.push(session.id), { formerly: ["orders"] }) },
    });
    for (const options of [renamed, undefined]) {
      const after = await t.start(TODAY, options);
      for (const id of ["cs_pruned", "cs_kept", "cs_retry"])
        t.stripe.update(id, {}, { event: "checkout.session.async_payment_succeeded" });
      await t.stripe.deliver();
      await moveClock(DAY);
      await after.cron();
      await after.inbox.stop();
    }
    expect(await t.unfinished()).toEqual([]);
    expect(t.world.calls).toEqual(["cs_retry"]);
    expect(t.world.keys.map(([id]) => id)).toEqual(["cs_pruned", "cs_kept", "cs_retry"]);
  });

  test("a dead refresh counts as a payment if an event has shown one, whatever else is in that", async () => {
    const t = await installation(engine, shop);
    const before = await t.start(version, () => ({ retry: { maxAttempts: 1 } }));
    const odd = { metadata: { note: "\u0000 \ud800 \\u0000" } };
    t.session("cs_odd", odd);
    t.session("cs_dismissed");
    t.session("cs_unpaid", { ...odd, payment_status: "unpaid" });
    t.session("cs_setup", { mode: "setup", payment_status: "no_payment_required" });
    t.session("cs_debit", { payment_status: "unpaid" });
    t.stripe.update("cs_debit", { payment_status: "paid" }, { event: "checkout.session.async_payment_succeeded" });
    await t.stripe.deliver();
    t.stripe.intercept = ({ path }) => path.includes("/cs_") && { status: 404 };
    await before.inbox.drain();
    await before.inbox.stop();
    t.stripe.intercept = () => {};

    const after = await t.start(TODAY);
    expect(await t.sql("select id, status, amount::int from stripe_inbox.payments order by id")).toEqual(
      ["cs_debit", "cs_dismissed", "cs_odd"].map((id) => ({ id, status: "dead", amount: 4200 })),
    );
    for (const id of ["cs_dismissed", "cs_unpaid"]) await after.inbox.dismiss(id, { reason: "By hand" });
    await after.inbox.retry({ dead: true });
    t.stripe.update("cs_unpaid", { payment_status: "paid" }, { event: "checkout.session.async_payment_succeeded" });
    await t.stripe.deliver();
    await moveClock(HOUR);
    await after.cron();
    expect(await t.effects()).toEqual(effectsOf(["cs_debit", "cs_odd", "cs_unpaid"]));
  });

  // A live inbox refuses the embedded database.
  test.skipIf(engine === "embedded")("both modes in one schema go on with their own runs", async () => {
    const t = await installation(engine, ({ on }, world) => ({
      apiKey: undefined,
      retry: { delayMs: () => 3600_000 },
      handlers: {
        it: on("invoice.paid", async ({ event, transaction }) => {
          await transaction({ once: "same" }, (db) => world.write(db, `once ${event.livemode}`));
          if (world.broken) throw new Error("Down.");
          await transaction("a", (db) => world.write(db, `then ${event.livemode}`));
        }),
      },
    }));
    for (const mode of ["live", "test"]) {
      const { inbox, deliver } = await t.start(version, () => ({ mode }));
      await deliver(snapshot("invoice.paid", { customer: "cus_1" }, { id: "evt_1", livemode: mode === "live" }));
      await inbox.drain().then(() => inbox.stop());
    }
    t.world.broken = false;
    await moveClock(2 * HOUR);
    await (await t.start(TODAY)).inbox.drain();
    expect(await t.effects()).toEqual(["once false", "once true", "then false"]);
    await (await t.start(TODAY, () => ({ mode: "live" }))).inbox.drain();
    expect(await t.effects()).toEqual(["once false", "once true", "then false", "then true"]);
  });
});

describe.each(mainEngines)("after 0.2.0 (%s)", (engine) => {
  test("a run whose steps had changed goes on after one retry, from before or after the upgrade", async () => {
    const t = await installation(engine, () => ({ retry: { delayMs: () => 3600_000 } }));
    const older = ({ on }) => ({
      handlers: { it: on("invoice.paid", ({ step }) => step("mail", () => {}).then(() => Promise.reject("Down."))) },
    });
    const newer = ({ on }) => ({
      handlers: { it: on("invoice.paid", ({ event, step }) => step("email", () => t.world.calls.push(event.id))) },
    });
    const first = await t.start("0.2.0", older);
    for (const id of ["evt_1", "evt_2"]) await first.deliver(snapshot("invoice.paid", {}, { id }));
    await first.inbox.drain().then(() => first.inbox.stop());
    await moveClock(2 * HOUR);
    const second = await t.start("0.2.0", newer);
    await second.inbox.drain();
    await second.inbox.retry("evt_1").then(() => second.inbox.stop());

    const { inbox } = await t.start(TODAY, newer);
    await inbox.drain();
    expect(t.world.calls).toEqual(["evt_1"]);
    await inbox.retry("evt_2").then(() => inbox.drain());
    expect(t.world.calls).toEqual(["evt_1", "evt_2"]);
  });

  test("a run that was skipped as a rename stays skipped, and one that was not yet checked is a question", async () => {
    const t = await installation(engine);
    const named = (name) => (release) => ({
      handlers: { [name]: release.onCheckoutPaid(({ session }) => t.world.calls.push(`${name} ${session.id}`)) },
    });
    const first = await t.start("0.2.0", named("orders"));
    for (const id of ["cs_1", "cs_2"]) t.session(id);
    await t.stripe.deliver();
    await first.inbox.drain().then(() => first.inbox.stop());
    const second = await t.start("0.2.0", named("fulfil"));
    for (const id of ["cs_1", "cs_2"]) {
      t.stripe.update(id, {}, { event: "checkout.session.async_payment_succeeded" });
      await t.stripe.deliver();
      await second.inbox.drain();
      await t.command("0.2.0", "pause", "fulfil");
    }
    await second.inbox.stop();

    const after = await t.start(TODAY, named("fulfil"));
    await t.command(TODAY, "resume", "fulfil");
    await after.inbox.drain();
    expect(await t.sql("select status from stripe_inbox.payments where handler = 'fulfil' order by id")).toEqual([
      { status: "skipped" },
      { status: "dead" },
    ]);
    expect(t.world.calls.sort()).toEqual(["orders cs_1", "orders cs_2"]);
  });

  test("a waiting payment that an earlier handler may have had, by a pruned event, is a question", async () => {
    const t = await installation(engine);
    const first = await t.start("0.2.0", ({ on }) => ({ handlers: { old: on("invoice.paid", () => {}) } }));
    t.invoice("in_1");
    await t.stripe.deliver();
    await first.inbox.drain().then(() => first.inbox.stop());
    await moveClock(100 * DAY);
    await t.command("0.2.0", "prune");
    const newer = ({ onInvoicePaid }) => ({ handlers: { paid: onInvoicePaid(() => t.world.calls.push("paid")) } });
    const second = await t.start("0.2.0", newer);
    await t.command("0.2.0", "pause", "paid");
    t.stripe.update("in_1", {}, { event: "invoice.payment_succeeded" });
    await t.stripe.deliver();
    await second.inbox.drain().then(() => second.inbox.stop());

    const after = await t.start(TODAY, newer);
    await t.command(TODAY, "resume", "paid");
    await after.inbox.drain();
    expect(t.world.calls).toEqual([]);
    expect(await t.unfinished()).toMatchObject([{ handler: "paid", state: "dead" }]);
  });
});

describe.each(onEachEngine([["0.1.0"], ["0.1.0", "0.2.0"]]))("after %s (%s)", (_, engine, path) => {
  test.each(["retry", "since"])("a payment that 0.1.0 missed is a question, which %s answers", async (answer) => {
    const t = await installation(engine, shop);
    await (await t.start("0.1.0")).inbox.stop();
    await moveClock(HOUR);
    for (const id of ["cs_dismissed", "cs_before_since"]) t.session(id, {}, { event: false });
    await moveClock(HOUR);
    const since = new Date(Date.now() - MINUTE);
    t.session("cs_wanted", {}, { event: false });
    await moveClock(HOUR);
    if (path.includes("0.2.0")) {
      const between = await t.start("0.2.0");
      await between.cron().then(() => between.inbox.stop());
      expect(await t.sql("select from stripe_inbox.payments where status = 'missing'")).toHaveLength(3);
    }

    const after = await t.start(TODAY);
    await moveClock(HOUR);
    t.session("cs_new", {}, { event: false });
    await moveClock(DAY);
    await after.cron();
    expect((await t.unfinished()).map(({ state }) => state)).toEqual(Array(3).fill("dead"));
    expect(await t.effects()).toEqual(effectsOf(["cs_new"]));

    await after.inbox.dismiss("cs_dismissed", { reason: "By hand" });
    if (answer === "retry") {
      await after.inbox.dismiss("cs_before_since", { reason: "By hand" });
      await after.inbox.retry({ dead: true });
    }
    await after.inbox.stop();
    const stated = ({ onCheckoutPaid }) => ({
      handlers: {
        orders: onCheckoutPaid(({ session }) => t.world.calls.push(session.id), answer === "since" ? { since } : {}),
      },
    });
    await (await t.start(TODAY, stated)).cron();
    expect(await t.unfinished()).toEqual([]);
    expect(t.world.calls).toEqual(["cs_wanted"]);
  });
});
