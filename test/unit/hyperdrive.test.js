import pg from "pg";
import { describe, expect, onTestFinished, test } from "vitest";
import { toWorkerHandler } from "../../src/adapters/cloudflare.js";
import { createInbox, on, onCheckoutPaid } from "../../src/index.js";
import { fakeStripe } from "../../src/testing/index.js";
import { available } from "../support/available.js";
import { business } from "../support/business.js";
import { cachingProxy } from "../support/caching-proxy.js";
import { newDatabase } from "../support/command.js";
import { delivery, SECRET, snapshot } from "../support/events.js";

const logger = { debug() {}, info() {}, warn() {}, error() {} };

async function behindCache(handlers) {
  const [url, stripe] = await Promise.all([newDatabase(), fakeStripe()]);
  const direct = new pg.Pool({ connectionString: url }).on("error", () => {});
  onTestFinished(() => Promise.all([direct.end(), stripe.close()]));
  await direct.query("create table effects (id text)");
  const proxy = await cachingProxy(url);
  const worker = toWorkerHandler(() =>
    createInbox({ ...stripe.options, secret: SECRET, database: proxy.url, logger, handlers }),
  );
  /** One request, with all that it leaves for `waitUntil`. */
  async function request(work) {
    const later = [];
    const result = await work({ waitUntil: (task) => later.push(task) });
    await Promise.all(later);
    return result;
  }
  return {
    stripe,
    proxy,
    deliver: (event) => request((context) => worker.fetch(delivery(event), {}, context)),
    use: (work) => request((context) => worker.use({}, context, work)),
    scheduled: () => request((context) => worker.scheduled({}, {}, context)),
    effects: async () => (await direct.query("select id from effects")).rows.map(({ id }) => id),
  };
}

const record = (transaction, id) => transaction("record", (db) => db.query("insert into effects values ($1)", [id]));

describe.skipIf(!available.postgres)("a Worker behind a Hyperdrive that caches", () => {
  test("handles each event once", async () => {
    const { deliver, effects } = await behindCache({
      failed: on("invoice.payment_failed", ({ event, transaction }) => record(transaction, event.id)),
    });
    const events = [snapshot(), snapshot(), snapshot()];
    for (const event of [...events, events[0]]) expect((await deliver(event)).status).toBe(200);
    expect(await effects()).toEqual(events.map(({ id }) => id));
  });

  test("has none of the inbox's statements cached, while the application's own read is", async () => {
    const { stripe, proxy, use, scheduled, effects } = await behindCache({
      orders: onCheckoutPaid(({ session, transaction }) => record(transaction, session.id)),
    });
    const count = () => use(async ({ pool }) => (await pool.query("select count(*) from effects")).rows);
    await scheduled();
    expect(await count()).toEqual([{ count: "0" }]);

    const order = business(stripe).order("user_1");
    await use((inbox) => inbox.sync("checkout.session", order.id));
    await scheduled();
    for (const path of ["", "payments", "events", "failures"]) {
      const page = await use((inbox) => inbox.dashboard({ authorize: () => true })(new Request(`http://shop/${path}`)));
      expect(page.status).toBe(200);
    }
    expect(await effects()).toEqual([order.id]);
    expect(await count()).toEqual([{ count: "0" }]);
    expect(proxy.cached()).toEqual(["select count(*) from effects"]);
  });
});
