import { describe, expect, test } from "vitest";
import { on, onChange, onCheckoutPaid } from "../../src/index.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { pause } from "../../src/operate/pause.js";
import { doReplay, planReplay } from "../../src/operate/replay.js";
import { business } from "../support/business.js";
import { DAY, HOUR, MINUTE, moveClock } from "../support/clock.js";
import { sign, snapshot } from "../support/events.js";
import { gate, oneConnection, open } from "../support/inbox.js";
import { cron, nothing, outcomes, replay, versions } from "../support/versions.js";

const problems = async (t) =>
  (await t.inbox.status()).attention.flatMap((one) => (one.level === "problem" ? one.rule : []));

test.each(["stop", "timeout", "lost lease"])(
  "a run that went on after a caught failure asks after a %s",
  async (cause) => {
    const [done, held] = [[], gate()];
    let down = true;
    const it = on(
      "*",
      async ({ step }) => {
        try {
          await step("primary", () => (down ? Promise.reject(new Error("down")) : void done.push("primary")));
        } catch {
          await step("backup", () => void done.push("backup"));
        }
        await step("mail", () => down && held.pass());
      },
      { timeoutMs: cause === "timeout" ? 2000 : undefined },
    );
    const first = await open({ handlers: { it }, leaseMs: 600_000 });
    await first.deliver(snapshot());
    await held.reached;
    down = false;
    if (cause === "stop") await first.inbox.stop({ timeoutMs: 10 });
    if (cause === "lost lease") await moveClock(HOUR);
    const next = await open({ handlers: { it }, schema: first.schema, worker: false });
    await next.inbox.drain();
    expect([done, await next.runs()]).toMatchObject([
      ["backup"],
      [{ state: "dead", last_error: expect.stringContaining("error_caught") }],
    ]);
    await next.inbox.retry({ dead: true });
    await next.inbox.drain();
    expect(await outcomes(next)).toEqual(["it done"]);
  },
);

test.each(["k:*", "k:1", "once"])(
  "replay --redo %s tries a failed optional step with a once key again",
  async (name) => {
    let tries = 0;
    const send = () => (++tries === 1 ? Promise.reject(new Error("down")) : undefined);
    const t = await open({ handlers: { it: on("*", ({ step }) => step({ once: "k:1" }, send, { optional: true })) } });
    await t.handle(snapshot());
    await doReplay(servicesOf(t.inbox), { ...replay("it"), redo: [name] });
    await t.inbox.drain();
    expect(tries).toBe(2);
  },
);

describe("an order that a former name has shipped", () => {
  async function shipped(type) {
    const done = [];
    const v = await versions({ orders: on(type, () => void done.push("old")) });
    business(v.stripe).order("ann", { customer: "cus_1" });
    const fulfil = onCheckoutPaid(() => void done.push("new"), { formerly: ["orders"] });
    return { done, v, deploy: () => v.deploy({ fulfil }) };
  }

  test("is not shipped again by a replay whose plan did not warn of it", async () => {
    const { done, v, deploy } = await shipped("checkout.session.completed");
    await v.handleIn(v.all[0]);
    await pause(servicesOf(v.all[0].inbox), "orders", true);
    const next = await deploy();
    await moveClock(2 * MINUTE);
    await cron(next);
    expect(await planReplay(servicesOf(next.inbox), replay("fulfil"))).toMatchObject({ again: 1, takenBy: {} });
    await doReplay(servicesOf(next.inbox), replay("fulfil"));
    await pause(servicesOf(next.inbox), "fulfil", false);
    await next.inbox.drain();
    expect([done, await outcomes(next)]).toEqual([["old"], ["fulfil skipped", "orders done"]]);
  });

  test("is a question when a late event reports it after an erasure", async () => {
    const { done, v, deploy } = await shipped("payment_intent.succeeded");
    const late = v.stripe.pending.pop();
    await v.handleIn(v.all[0]);
    const next = await deploy();
    await next.inbox.erase("cus_1");
    v.stripe.pending.push(late);
    await v.handleIn(next);
    expect([done, await outcomes(next)]).toEqual([["old"], ["fulfil dead"]]);
  });
});

test("an onChange run that is replaced again and again is late from the first", async () => {
  const v = await versions({ access: onChange("subscription", nothing) });
  const [t] = v.all;
  await pause(servicesOf(t.inbox), "access", true);
  const { id } = v.stripe.create("subscription", { status: "active" });
  for (const quantity of [1, 2]) {
    await v.handleIn(t);
    await moveClock(40 * MINUTE);
    v.stripe.update(id, { quantity });
  }
  await v.handleIn(t);
  expect(await problems(t)).toContain("handler_paused");
});

test.skipIf(oneConnection)("an erasure gets through while orders of that customer are being handled", async () => {
  const v = await versions({ orders: onCheckoutPaid(nothing) });
  const t = await v.deploy({ orders: onCheckoutPaid(nothing) }, { worker: true, duties: true });
  for (let n = 0; n < 15; n++) {
    business(v.stripe).order("ann", { customer: `cus_${n}` });
    await v.sendTo(t);
    await expect(t.inbox.erase(`cus_${n}`)).resolves.toMatchObject({ customers: [`cus_${n}`] });
  }
});

describe("chores are judged by the version that does them", () => {
  const orders = onCheckoutPaid(nothing);
  const more = { orders, it: on("customer.created", nothing) };

  test("also by a command with other handlers", async () => {
    const v = await versions({ orders });
    v.stripe.intercept = () => ({ status: 401 });
    await moveClock(HOUR);
    await cron(v.all[0]);
    const laptop = await open({ ...v.stripe.options, schema: v.all[0].schema, worker: false, handlers: more });
    expect(await problems(laptop)).toContain("chore_failed");
  });

  test("and not by the chores that an old version has left", async () => {
    const v = await versions(more, { ...more, added: on("product.created", nothing) });
    await cron(v.all[0]);
    for (const _ of [1, 2, 3]) await moveClock(DAY).then(() => cron(v.all[1]));
    expect(await problems(v.all[0])).toEqual([]);
  });

  test("and a handler that this version lacks is a problem for the code that has it", async () => {
    const v = await versions({ it: more.it }, more);
    for (const _ of [1, 2]) await cron(v.all[0]).then(() => moveClock(HOUR));
    expect([await problems(v.all[0]), await problems(v.all[1])]).toEqual([[], ["no_worker"]]);
  });

  test("so a key that goes with a deploy leaves no recovery to count on", async () => {
    const v = await versions(more);
    await cron(v.all[0]);
    const next = await v.deploy({ it: more.it }, { apiKey: "" });
    await cron(next);
    await next.deliver("{}", { signature: sign("{}", "whsec_rolled") });
    expect(await problems(next)).toEqual(["deliveries_refused"]);
  });
});
