import { expect, test, vi } from "vitest";
import { on, onChange, onMoneyBack } from "../../src/index.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { planReplay } from "../../src/operate/replay.js";
import { snapshot } from "../support/events.js";
import { open, openWithStripe, pool } from "../support/inbox.js";

const pagesOf = ({ inbox }) => {
  const dashboard = inbox.dashboard({ authorize: () => true, basePath: "/" });
  return (path) => dashboard(new Request(`http://shop.example${path}`));
};

test("a very long id or search is refused by its length", async () => {
  const t = await open({ worker: false });
  await t.inbox.start();
  const long = `a${",".repeat(20_000)}a`;
  await expect(t.inbox.erase(long)).rejects.toMatchObject({
    code: "invalid_option",
    message: expect.stringContaining("at most 1000"),
  });
  for (const path of ["/events?q=", "/events?type=", "/events/", "/customers/"]) {
    const response = await pagesOf(t)(path + long);
    expect([response.status, await response.text()]).toEqual([400, expect.stringContaining("at most 1000")]);
  }
});

test.each([1500, 200_000])("a delivery nested %i deep is handled, and its pages stay small", async (depth) => {
  const t = await open({ handlers: { it: on("invoice.updated", () => {}) } });
  const event = snapshot("invoice.updated", { customer: "cus_1", metadata: "DEEP" });
  const brackets = snapshot("invoice.updated", { description: `\\"${"[{".repeat(100)}` });
  await t.handle(JSON.stringify(event).replace('"DEEP"', "[".repeat(depth) + "]".repeat(depth)), brackets);
  expect(await t.runs()).toMatchObject([{ state: "done" }, { state: "done" }]);
  for (const path of ["/events", `/events/${event.id}`, "/customers/cus_1"]) {
    const response = await pagesOf(t)(path);
    expect([response.status, (await response.text()).length < 50_000]).toEqual([200, true]);
  }
  expect(await (await pagesOf(t)(`/events/${brackets.id}`)).text()).toContain("[{".repeat(100));
});

test("many refunds of one payment are handled in order, with a few statements and reads for each", async () => {
  const returned = [];
  const handlers = { back: onMoneyBack((context) => void returned.push(context.returned)) };
  const t = await openWithStripe({ worker: false, readsPerSecond: Infinity, handlers }, { readsPerSecond: Infinity });
  await t.inbox.start();
  const shop = t.stripe.merchant();
  const order = shop.order("ann");
  const sums = Array.from({ length: 24 }, (_, n) => (shop.refund(order, 1), n + 1));
  const query = vi.spyOn(servicesOf(t.inbox).db, "query");
  await t.stripe.deliver();
  await expect.poll(async () => (await t.inbox.drain(), returned)).toEqual(sums);
  const traces = query.mock.calls.filter(([text]) => text.includes("has_had_payment"));
  expect(traces.length).toBeLessThan(8 * sums.length);
  const lists = t.stripe.requests.filter(({ path }) => /^\/v1\/refunds\?.*payment_intent=/.test(path));
  expect(lists.length).toBeLessThan(5 * sums.length);
});

test("the plan of a replay takes a few statements for each page, and counts each object once", async () => {
  const old = await open({ worker: false });
  const events = Array.from({ length: 600 }, (_, n) => snapshot("invoice.updated", { id: `in_${n % 550}`, n }));
  await Promise.all(events.map((event) => old.deliver(event)));
  const handlers = { copies: onChange("invoice", () => {}), events: on("invoice.*", () => {}) };
  const services = servicesOf((await openWithStripe({ schema: old.schema, worker: false, handlers })).inbox);
  const spies = [vi.spyOn(services.db, "query"), vi.spyOn(services.db, "queryAside")];

  const period = { since: new Date(0), until: new Date(Date.now() + 60_000), redo: [] };
  expect(await planReplay(services, { handler: "copies", ...period })).toMatchObject({ first: 550, again: 0 });
  expect(await planReplay(services, { handler: "events", ...period })).toMatchObject({ first: 600, again: 0 });
  expect(spies.flatMap(({ mock }) => mock.calls).length).toBeLessThan(20);
});

test("the payments view finds the purchase of a PaymentIntent by an index, and not among all events", async () => {
  const t = await open({ worker: false });
  await t.inbox.start();
  const results = await pool.query(`set local enable_seqscan = off; explain select * from "${t.schema}".payments`);
  const plan = results[1].rows.map((row) => row["QUERY PLAN"]).join("\n");
  expect(plan).toContain("events_by_purchase");
});
