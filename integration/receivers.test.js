import { cpSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import pg from "pg";
import { describe, expect, inject, onTestFinished, test } from "vitest";
import { freePort } from "../scripts/postgres.js";
import { newId, SECRET, sign } from "../test/support/events.js";
import { listen, newDatabase, start, withStripe } from "./support/helpers.js";
import { rubyEnv, STAND_INS } from "./support/ruby.js";

const COMMAND = resolve("node_modules/.bin/stripe-inbox");
const RAILS = resolve("../examples/rails");
const RECEIVERS = resolve("../examples/receivers");
const TOKEN = "a-token-only-for-these-tests-0123456789";
const ruby = rubyEnv();

const emptyFolder = () => mkdtempSync(join(inject("outside"), "receiver-"));

async function finish(program, args, options) {
  const { exited, output } = start(program, args, options);
  return { code: await exited, output: output() };
}

const expectSuccess = ({ code, output }) => expect(code, output).toBe(0);

async function migrate(url) {
  expectSuccess(await finish("rake", ["db:migrate"], { cwd: RAILS, env: { ...ruby, DATABASE_URL: url } }));
}

const createTables = ({ sql }) => sql(readFileSync(join(RECEIVERS, "schema.sql"), "utf8"));

const APPLICATIONS = {
  async Rails({ url }, env, cwd = RAILS) {
    await migrate(url);
    return listen("puma", (port) => ["--bind", `tcp://127.0.0.1:${port}`], { cwd, env: { ...ruby, ...env } });
  },
  async Python(database, env) {
    await createTables(database);
    const args = (port) => ["-B", "-m", "flask", "--app", "receiver", "run", "--port", port];
    return listen("/usr/bin/python3", args, { cwd: RECEIVERS, env });
  },
  async PHP(database, env) {
    await createTables(database);
    const { port, pathname } = new URL(database.url);
    const DATABASE_DSN = `pgsql:host=127.0.0.1;port=${port};dbname=${pathname.slice(1)};user=postgres`;
    // The stand-in comes last, so Stripe's library is used where Composer has installed it.
    const args = (own) => ["-d", `include_path=.:${STAND_INS}`, "-S", `127.0.0.1:${own}`, "receiver.php"];
    return listen("php", args, { cwd: RECEIVERS, env: { ...env, DATABASE_DSN, PHP_CLI_SERVER_WORKERS: "4" } });
  },
};

/** An application with 20 users, and the variables that point the inbox at it. */
async function application(name, { secret = SECRET, cwd, env } = {}) {
  const database = await newDatabase();
  const shared = { DATABASE_URL: database.url, STRIPE_WEBHOOK_SECRET: secret };
  const { origin } = await APPLICATIONS[name](database, { ...shared, ...env }, cwd);
  await database.sql("insert into users (id) select generate_series(1, 20)");
  return { ...database, origin, env: { ...shared, STRIPE_INBOX_DELIVER_TO: `${origin}/stripe/inbox` } };
}

/** The fake Stripe, `serve` with no config file, and an application. */
async function wholeWay(name) {
  const { stripe } = await withStripe();
  const { secret, apiKey, stripeConfig } = stripe.options;
  const port = await freePort();
  const app = await application(name, {
    secret,
    env: { INBOX_URL: `http://127.0.0.1:${port}`, STRIPE_INBOX_TOKEN: TOKEN },
  });
  const env = {
    ...app.env,
    STRIPE_SECRET_KEY: apiKey,
    STRIPE_API_BASE: `http://127.0.0.1:${stripeConfig.port}`,
    STRIPE_INBOX_TOKEN: TOKEN,
  };
  const inbox = start(COMMAND, ["serve", "--port", String(port)], { cwd: emptyFolder(), env });
  await expect.poll(inbox.output).toContain("Receiving test events");
  stripe.endpoint = `http://127.0.0.1:${port}/webhooks/stripe/test`;
  return { ...app, stripe, acts: stripe.merchant() };
}

describe.each(Object.keys(APPLICATIONS))("the receiver in %s", (name) => {
  test("gets sign-ups, orders and refunds through `serve`, and its error is kept with the attempt", async () => {
    const { stripe, acts, sql } = await wholeWay(name);
    stripe.faults = { reorder: true, duplicate: 0.2, twin: 0.2 };

    // The limit on reads from Stripe makes each sign-up take most of a second.
    const users = Array.from({ length: name === "Rails" ? 20 : 2 }, (_, n) => String(n + 1));
    // Before basil, a subscription's first event says `incomplete`.
    const old = stripe.merchant({ beforeBasil: true });
    const price = acts.price();
    const subscriptions = users.map((user) => old.subscribe(user, { price, quantity: 2 }));
    await stripe.deliver();
    const plans = () => sql("select prices, seats from users where seats > 0");
    await expect.poll(plans).toEqual(users.map(() => ({ prices: [price.id], seats: 2 })));
    await expect.poll(() => sql("select credits::int from orders")).toEqual(users.map(() => ({ credits: 200 })));

    const order = acts.order("1", { hold: true });
    await stripe.deliver();
    order.capture(4200);
    await stripe.deliver();
    const orders = () => sql("select amount::int, returned::int from orders where payment_id = $1", [order.id]);
    await expect.poll(orders).toEqual([{ amount: 4200, returned: 0 }]);

    acts.refund(order, 1050);
    subscriptions[0].cancel();
    const stranger = acts.order("404");
    await stripe.deliver();
    await expect.poll(orders).toEqual([{ amount: 4200, returned: 1050 }]);
    await expect.poll(plans).toHaveLength(users.length - 1);
    await expect
      .poll(() => sql("select distinct error from stripe_inbox.attempts where outcome = 'failed'"))
      .toContainEqual({ error: expect.stringMatching(new RegExp(`500.*No user .?404.? for ${stranger.id}`, "s")) });
  });

  test("drops nothing in silence, and is right when requests overlap", async () => {
    const { url, sql, env } = await application(name);
    async function send(type, object, { secret, ...fields } = {}) {
      const message = { object: "event", id: newId("inbox"), type, livemode: false, user: "1", sequence: 0 };
      const body = JSON.stringify({ ...message, ...fields, data: { object } });
      const headers = { "content-type": "application/json", "stripe-signature": sign(body, secret) };
      const response = await fetch(env.STRIPE_INBOX_DELIVER_TO, { method: "POST", body, headers });
      await response.text();
      return response.status;
    }
    const payment = { id: "in_1", amount: 900, total: 900, currency: "usd", items: [], email: "zoë@example.com" };
    const plan = (quantity) => ({ subscription: { id: "sub_1" }, items: [{ price: "price_1", quantity }] });

    expect({
      wrongSecret: await send("inbox.payment", payment, { secret: "whsec_wrong" }),
      live: await send("inbox.payment", payment, { livemode: true }),
      fromStripe: await send("invoice.paid", payment),
      nobody: await send("inbox.payment", payment, { id: "paid", user: null }),
      unknown: await send("inbox.payment", payment, { id: "paid", user: "1abc" }),
      history: await send("inbox.money_back", { payment, amount: 900, history: true }),
      deletedButPaying: await send("inbox.subscriber", plan(1), { user: "404", sequence: 1 }),
    }).toEqual({
      wrongSecret: 400,
      live: 400,
      fromStripe: 400,
      nobody: 500,
      unknown: 500,
      history: 500,
      deletedButPaying: 500,
    });
    expect(await sql("select from stripe_messages")).toEqual([]);
    expect(await send("inbox.subscriber", { subscription: null, items: [] }, { user: "404", sequence: 2 })).toBe(200);

    const repeats = Array.from({ length: 4 }, () => send("inbox.payment", payment, { id: "paid" }));
    expect(await Promise.all(repeats)).toEqual([200, 200, 200, 200]);
    expect(await sql("select payment_id from orders")).toEqual([{ payment_id: "in_1" }]);
    await sql("create unique index on orders (currency)");
    expect(await send("inbox.payment", { ...payment, id: "in_2" })).toBe(500);

    // Both requests are under way before either can write, and the older one writes last.
    const holder = new pg.Client(url);
    await holder.connect();
    onTestFinished(() => holder.end());
    await holder.query("begin; select from users for update");
    const waiting = () =>
      sql("select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'");
    const answers = [];
    for (const seats of [7, 6]) {
      answers.push(send("inbox.subscriber", plan(seats), { sequence: 1_800_000_000_000 + seats }));
      await expect.poll(waiting).toHaveLength(answers.length);
    }
    await holder.query("commit");
    expect(await Promise.all(answers)).toEqual([200, 200]);
    expect(await sql("select seats from users where seats > 0")).toEqual([{ seats: 7 }]);
  });
});

describe("the Rails example", () => {
  const guide = readFileSync("../examples/rails/README.md", "utf8");
  const [reset, observe] = ["RESET", "OBSERVE"].map((name) => new RegExp(`^${name}='(.*)'$`, "m").exec(guide)[1]);
  const COMPARE = ["--reset", reset, "--observe", observe];

  async function underTest(cwd) {
    const { sql, env } = await application("Rails", { cwd });
    const options = { cwd: emptyFolder(), env: { ...env, STRIPE_INBOX_MODE: "test" } };
    return { sql, run: (...args) => finish(COMMAND, [...args, "--reference", "7"], options) };
  }

  /** The checks that did not pass. The one for a prompt answer is left out, since it depends on the machine. */
  async function audit(run) {
    const { output } = await run(
      "audit",
      ...COMPARE,
      "--break",
      'psql $DATABASE_URL -c "alter table orders rename to away"',
      "--mend",
      'psql $DATABASE_URL -c "alter table away rename to orders"',
      "--scenario",
      "subscription-lifecycle",
      "--settle",
      "0.01",
      "--json",
    );
    const { results } = JSON.parse(output);
    return results
      .filter(({ check, outcome }) => outcome !== "passed" && check !== "prompt")
      .map(({ check, outcome }) => [check, outcome]);
  }

  test("passes its request spec", async () => {
    const { url } = await newDatabase();
    await migrate(url);
    const { code, output } = await finish("rspec", [], { cwd: RAILS, env: { ...ruby, DATABASE_URL: url } });
    expect(code, output).toBe(0);
    expect(output).toContain("8 examples, 0 failures");
  });

  test("has the order on its success page, though no event has come", async () => {
    const { origin, acts, sql } = await wholeWay("Rails");
    const visit = (id) => fetch(`${origin}/success?session_id=${id}`);
    const { id } = acts.order("1");
    await expect.poll(async () => (await visit(id)).text()).toBe("Thank you. Your order is ready.");
    expect(await sql("select payment_id from orders")).toEqual([{ payment_id: id }]);
    expect((await visit("cs_test_guess")).status).toBe(404);
  });

  test("passes the guide's `trigger`, `rehearse` and `audit`", async () => {
    const { sql, run } = await underTest();
    expectSuccess(await run("trigger", "subscription-trial"));
    expect(await sql("select sum(credits * (1 - returned::float8 / greatest(total, 1))) from orders")).toEqual([
      { sum: 350 },
    ]);
    expectSuccess(await run("rehearse", "checkout-card", ...COMPARE));
    expect(await audit(run)).toEqual([]);
  });

  test("gets one finding from `audit` without the unique id, and one without the sequence guard", async () => {
    const cwd = emptyFolder();
    cpSync(RAILS, cwd, { recursive: true });
    const file = join(cwd, "app/controllers/stripe_inbox_controller.rb");
    const guards = / if StripeMessage\.create_or_find_by!.*| && message\["sequence"\] > user\.stripe_sequence/g;
    writeFileSync(file, readFileSync(file, "utf8").replace(guards, ""));
    const { run } = await underTest(cwd);
    expect(await audit(run)).toEqual([
      ["duplicates-at-once", "finding"],
      ["older-subscriber", "finding"],
    ]);
  });

  test("has the code that the guide shows", () => {
    const blocks = [...guide.matchAll(/^```ruby\n# (.*?)\n(.*?)^```/gms)];
    expect(blocks.length).toBeGreaterThan(0);
    for (const [, file, code] of blocks) expect(code).toBe(readFileSync(join(RAILS, file), "utf8"));
  });
});
