import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { rehearse, testInbox } from "stripe-inbox/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { expectDashboard } from "./support/dashboard.js";
import { listen, newDatabase, start, withStripe } from "./support/helpers.js";

const example = (name) => resolve("../examples", name);
const page = async (url, init) => (await fetch(url, init)).text();

describe("the Next.js example", () => {
  const cwd = example("nextjs");
  const next = join(cwd, "node_modules/.bin/next");
  const quiet = { NEXT_TELEMETRY_DISABLED: "1" };
  const serve = (command, env) =>
    listen(next, (port) => [command, "--port", port, "--hostname", "127.0.0.1"], { cwd, env: { ...quiet, ...env } });

  function signUp(stripe, customer) {
    const subscription = stripe.create("subscription", {
      customer,
      status: "active",
      items: [{ id: "si_1", quantity: 2 }],
    }).id;
    const fields = {
      customer,
      subscription,
      mode: "subscription",
      status: "complete",
      payment_status: "paid",
      client_reference_id: customer === "cus_page" ? "user_1" : `user_${customer}`,
    };
    return stripe.create("checkout.session", fields, { event: "checkout.session.completed" }).id;
  }

  /** The application's own modules, loaded anew on a migrated test database. */
  async function application() {
    const { url } = await newDatabase();
    vi.resetModules();
    vi.stubEnv("DATABASE_URL", url);
    const [{ handlers }, { db, database }, { sentMail }] = await Promise.all(
      ["handlers", "db", "mail"].map((name) => import(join(cwd, `lib/${name}.ts`))),
    ).finally(() => vi.unstubAllEnvs());
    await database();
    onTestFinished(() => db.$client.end());
    return { url, handlers, db, sentMail };
  }

  test.each([
    ["subscription-lifecycle", { seats: 0, balance: 200 }],
    ["subscription-trial", { seats: 0, balance: 350 }],
    ["payment-failure", { seats: 1, balance: 200 }],
  ])(
    "has handlers that pass a rehearsal of %s, on PostgreSQL and through its own client",
    async (scenario, expected) => {
      const { url, handlers, db } = await application();
      const { observed } = await rehearse({
        handlers,
        database: url,
        scenario,
        setup: () => db.execute("truncate members, credits"),
        // Mail is rightly left out for what has passed before it is read, and so is a member who has already gone.
        observe: async () => ({
          ...(await db.execute("select coalesce(sum(seats), 0)::int as seats from members")).rows[0],
          ...(await db.execute("select user_id, sum(amount)::int as balance from credits group by 1")).rows[0],
        }),
      });
      expect(observed).toEqual({ user_id: "user_1", ...expected });
    },
  );

  test("reminds its user of each failed payment", async () => {
    const { url, handlers, sentMail } = await application();
    const t = await testInbox({ handlers, database: url });
    onTestFinished(t.close);
    await t.stripe.play("payment-failure");
    expect([...sentMail.values()]).toEqual(Array(2).fill(expect.stringContaining("user_1 Your payment has failed")));
  });

  test("says goodbye once, when the subscription ends", async () => {
    const { url, handlers, sentMail } = await application();
    const t = await testInbox({ handlers, database: url });
    onTestFinished(t.close);
    await t.stripe.play("subscription-lifecycle");
    expect([...sentMail.values()].filter((text) => text.includes("Sorry"))).toEqual(["user_1 Sorry to see you go."]);
  });

  test("builds with no secrets set", async () => {
    const build = start(next, ["build"], { cwd, env: quiet });
    expect(await build.exited, build.output()).toBe(0);
  });

  test("as if on Vercel, handles events through both routers, the success page and the cron route", async () => {
    const [{ stripe, env }, { url, sql }] = [await withStripe(), await newDatabase()];
    const { origin } = await serve("start", {
      ...env,
      DATABASE_URL: url,
      VERCEL: "1",
      CRON_SECRET: "s3cret",
      ADMIN_COOKIE: "yes",
    });
    const paid = () =>
      sql("select customer from members where seats = 2 order by 1").then(
        (rows) => rows.map((row) => row.customer),
        () => [],
      );
    const cron = (secret) => page(`${origin}/api/cron`, { headers: { authorization: `Bearer ${secret}` } });
    expect([await cron("guess"), await cron("s3cret")]).toEqual(['{"reason":"unauthorized"}', '{"drained":true}']);

    signUp(stripe, "cus_app");
    stripe.endpoint = `${origin}/api/stripe`;
    await stripe.deliver();
    await expect.poll(paid).toEqual(["cus_app"]);

    signUp(stripe, "cus_pages");
    stripe.endpoint = `${origin}/api/stripe-pages`;
    await stripe.deliver();
    expect(await paid()).toEqual(["cus_app", "cus_pages"]);

    expect(await page(`${origin}/success?session_id=${signUp(stripe, "cus_page")}`)).toContain(
      "Your subscription is active",
    );
    expect(await page(origin)).toContain("2 seats, 0 credits");
    expect((await fetch(`${origin}/success?session_id=cs_test_guess`)).status).toBe(404);
    await expectDashboard(`${origin}/admin/stripe`);
  });

  test("in development, on the embedded database, runs only the new handlers after a hot reload", async () => {
    const file = join(cwd, "lib/handlers.ts");
    const source = readFileSync(file, "utf8");
    const edit = (version) =>
      writeFileSync(
        file,
        source.replace("const plan =", `console.log("version ${version} for " + subscription.customer);\nconst plan =`),
      );
    onTestFinished(() => {
      writeFileSync(file, source);
      rmSync(join(cwd, ".stripe-inbox"), { recursive: true, force: true });
    });
    edit(1);
    const { stripe, env } = await withStripe();
    const dev = await serve("dev", env);
    stripe.endpoint = `${dev.origin}/api/stripe`;
    const subscribe = async (customer) => {
      signUp(stripe, customer);
      await stripe.retry();
      return dev.output();
    };
    let n = 0;
    await expect.poll(() => subscribe(`cus_${n++}`), { interval: 1000 }).toContain("version 1 for");
    edit(2);
    await expect.poll(() => subscribe(`cus_${n++}`), { interval: 1000 }).toContain("version 2 for");

    for (let later = 0; later < 20; later++) await subscribe(`cus_later${later}`);
    await expect
      .poll(() => dev.output().match(/version \d for cus_later/g))
      .toEqual(Array(20).fill("version 2 for cus_later"));
    expect(await page(`${dev.origin}/success?session_id=${signUp(stripe, "cus_page")}`)).toContain(
      "Your subscription is active",
    );
  });
});

test("the Express shop ships once and follows refunds, whatever the order, and stops on SIGTERM", async () => {
  const [{ stripe, env }, { url, sql }] = [await withStripe(), await newDatabase()];
  const shop = await listen("node", () => ["server.js"], {
    cwd: example("express-shop"),
    env: { ...env, DATABASE_URL: url },
  });
  stripe.endpoint = `${shop.origin}/webhooks/stripe`;
  stripe.faults = { reorder: true, duplicate: 0.5, twin: 0.5 };
  await stripe.play("refund-and-dispute");
  await expect.poll(() => sql("select total, returned from orders")).toEqual([{ total: 4200, returned: 4200 }]);

  const [{ id }] = await sql("select id from orders");
  expect(await page(`${shop.origin}/success?session_id=${id}`)).toBe("Your teapot is on its way.");
  shop.child.kill("SIGTERM");
  expect([await shop.exited, shop.output().match(/Shipping 1 of prod_/g).length]).toEqual([0, 1]);
});
