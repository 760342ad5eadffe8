import { on, onChange } from "stripe-inbox";
import { fakeStripe } from "stripe-inbox/testing";
import { describe, expect, onTestFinished, test } from "vitest";
import { delivery, newId, snapshot } from "../test/support/events.js";
import { orms } from "./fixtures/orms.js";
import { newDatabase, open, start } from "./support/helpers.js";

async function withOrders() {
  const database = await newDatabase();
  await database.sql("create table orders (id text, total integer)");
  return database;
}

describe.each(Object.keys(orms))("%s", (name) => {
  test("a crash before the commit and another after it leave one effect", async () => {
    const t = await open({ worker: false, handlers: { it: on("*", () => {}) } }, await withOrders());
    await t.inbox.fetch(delivery(snapshot()));
    const work = () =>
      start("node_modules/.bin/stripe-inbox", ["work", "-c", "fixtures/crashing.config.js"], {
        env: { ORM: name, DATABASE_URL: t.url },
      });
    await work().exited;
    await work().exited;
    work();
    await expect.poll(t.runs).toMatchObject([{ state: "done", attempts: 3 }]);
    expect(await t.sql("select id from orders")).toEqual([{ id: "attempt 2" }]);
  });

  test("a displaced run cannot commit", async () => {
    const database = await withOrders();
    const { via, insert } = orms[name](database.url);
    const it = on("*", ({ attempt, transaction }) =>
      transaction("record", via, async (tx) => {
        await insert(tx, `attempt ${attempt}`);
        // What another worker does to a run whose lease has run out, without this one noticing.
        if (attempt === 1)
          await database.sql(`update stripe_inbox._queue set token = gen_random_uuid() where token is not null;
            update stripe_inbox._held set lease_until = now()`);
      }),
    );
    const t = await open({ handlers: { it } }, database);
    await t.handle(snapshot());
    expect(await t.sql("select id from orders")).toEqual([{ id: "attempt 2" }]);
    expect(t.log.join()).toContain("lost its lease");
  });

  test("pointed at another database, it fails clearly and writes nothing", async () => {
    const other = await withOrders();
    const { via, insert } = orms[name](other.url);
    const t = await open({
      handlers: { it: on("*", ({ transaction }) => transaction("record", via, (tx) => insert(tx, "stray"))) },
    });
    await t.handle(snapshot());
    expect(await t.runs()).toMatchObject([{ last_error: expect.stringContaining("another database than the inbox") }]);
    expect(await other.sql("select from orders")).toEqual([]);
  });

  test("a forgotten await commits nothing, and is named", async () => {
    const database = await withOrders();
    const { via, insert } = orms[name](database.url);
    const book = (tx) =>
      ["a", "b"].forEach(async (item) => {
        await insert(tx, `debit ${item}`);
        await insert(tx, `credit ${item}`);
      });
    const t = await open(
      { handlers: { it: on("*", ({ transaction }) => transaction("record", via, book)) } },
      database,
    );
    await t.handle(snapshot());
    expect(await t.runs()).toMatchObject([{ last_error: expect.stringContaining("await is missing") }]);
    expect(await t.sql("select from orders")).toEqual([]);
  });

  test("a write that is built and never sent is named too", async () => {
    const database = await withOrders();
    const { via, insert, build } = orms[name](database.url);
    const book = async (tx) => {
      await insert(tx, "order");
      ["a", "b"].forEach((line) => build(tx, line));
    };
    const t = await open(
      { handlers: { it: on("*", ({ transaction }) => transaction("record", via, book)) } },
      database,
    );
    await t.handle(snapshot());
    expect([await t.runs(), await t.sql("select from orders")]).toMatchObject([
      [{ last_error: expect.stringContaining("await is missing") }],
      [],
    ]);
  });

  test.runIf(name.startsWith("drizzle"))("a forgotten await in a nested transaction writes nothing", async () => {
    const database = await withOrders();
    const { via, insert } = orms[name](database.url);
    const book = (tx) =>
      tx.transaction(async (nested) =>
        [1, 2].forEach(async () => {
          for (let n = 0; n < 5; n++) await insert(nested, "line");
        }),
      );
    const t = await open(
      { handlers: { it: on("*", ({ transaction }) => transaction("record", via, book)) } },
      database,
    );
    await t.handle(snapshot());
    expect([await t.runs(), await t.sql("select from orders")]).toMatchObject([[{ state: "dead" }], []]);
  });

  test.runIf(name.startsWith("postgres.js"))("fragments, helpers and savepoints work as usual", async () => {
    const database = await withOrders();
    const results = [];
    const book = async (tx) => {
      const [_unused, seven] = [tx`deleted_at is null`, tx`3 + ${4}::int`];
      await tx`insert into ${tx("orders")} ${tx({ id: "a", total: seven })}`;
      await tx`with made as (${tx`insert into orders values ('b', ${seven}) returning id`}) select from made`;
      await tx.savepoint((nested) => nested`insert into orders values ('c', 1 / 0)`).catch(() => {});
      const conditions = [tx`where true `, tx`and total = ${seven}`];
      results.push(...(await tx`select id from orders ${conditions} order by id`.values()));
    };
    const it = on("*", ({ transaction }) => transaction("record", orms[name](database.url).via, book));
    const t = await open({ handlers: { it } }, database);
    await t.handle(snapshot());
    expect([await t.runs(), results]).toMatchObject([[{ state: "done", last_error: null }], [["a"], ["b"]]]);
  });

  test.runIf(name.startsWith("postgres.js"))("a forgotten await in a savepoint writes nothing", async () => {
    const database = await withOrders();
    const { via, insert, build } = orms[name](database.url);
    const book = async (tx) => {
      await insert(tx, "order");
      await tx.savepoint((nested) => void build(nested, "line"));
    };
    const t = await open(
      { handlers: { it: on("*", ({ transaction }) => transaction("record", via, book)) } },
      database,
    );
    await t.handle(snapshot());
    expect([await t.runs(), await t.sql("select from orders")]).toMatchObject([[{ state: "dead" }], []]);
  });

  test("its transaction can choose an isolation level and a role", async () => {
    const [database, role] = [await withOrders(), newId("tenant")];
    await database.sql(`create role ${role}; grant all on orders to ${role};
      alter table orders add seen text default current_user || ' ' || current_setting('transaction_isolation')`);
    const { via, insert, raw } = orms[name](database.url);
    const it = on("*", ({ transaction }) =>
      transaction("record", via, async (tx) => {
        await raw(tx, "set transaction isolation level serializable");
        await raw(tx, `set local role ${role}`);
        await insert(tx, "a");
      }),
    );
    const t = await open({ handlers: { it } }, database);
    await t.handle(snapshot());
    expect(await t.sql("select seen from orders")).toEqual([{ seen: `${role} serializable` }]);
  });

  test("a COMMIT of the callback's own, and then a throw, is not repeated", async () => {
    const database = await withOrders();
    const { via, insert, raw } = orms[name](database.url);
    const it = on("*", ({ transaction }) =>
      transaction("record", via, async (tx) => {
        await insert(tx, "a");
        await raw(tx, "commit");
        throw new Error("afterwards");
      }),
    );
    const t = await open({ handlers: { it } }, database);
    await t.handle(snapshot());
    expect([await t.runs(), await t.sql("select id from orders")]).toMatchObject([
      [{ state: "dead", attempts: 1 }],
      [{ id: "a" }],
    ]);
  });

  test("results with awkward text, and the copy, pass through its transaction unchanged", async () => {
    const [stripe, database] = [await fakeStripe(), await withOrders()];
    onTestFinished(() => stripe.close());
    const { via } = orms[name](database.url);
    const results = [];
    const it = onChange("customer", async ({ attempt, object, objects, transaction }) => {
      results.push(await transaction({ once: "read" }, via, () => objects.get("customer", object.id)));
      if (attempt === 1) throw new Error("again");
    });
    const t = await open({ ...stripe.options, handlers: { it } }, database);
    const customer = stripe.create("customer", { invoice_prefix: "it's $1 ? \\ %s 🧾" });
    stripe.endpoint = t.inbox;
    await stripe.deliver();
    await t.inbox.drain();
    expect(results).toEqual([customer, customer]);
  });
});
