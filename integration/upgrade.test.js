// The programs that 0.2.0 showed to users, first on the packed 0.2.0, and then on this code with the same database.
import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { business } from "../test/support/business.js";
import { listen, newDatabase, withStripe } from "./support/helpers.js";
import { newProject } from "./support/project.js";

const OLD_RELEASE = "../test/releases/stripe-inbox-0.2.0.tgz";

const oldProgram = (name) => readFileSync(`../test/releases/programs-0.2.0/${name}.txt`, "utf8");

/** A project that has 0.2.0 installed. After `upgrade`, it finds this code in its parent's packages. */
function onOldRelease(files, parent) {
  const project = newProject({ "package.json": { type: "module" }, ...files }, parent);
  const folder = join(project.cwd, "node_modules/stripe-inbox");
  mkdirSync(folder, { recursive: true });
  execFileSync("tar", ["-xzf", OLD_RELEASE, "-C", folder, "--strip-components=1"]);
  return { ...project, upgrade: () => rmSync(folder, { recursive: true }) };
}

const filesOf = (folder, names) =>
  Object.fromEntries(names.map((name) => [name, readFileSync(join(folder, name), "utf8")]));

/** Serves a project. Its `upgrade` starts it again on this code, and sends it every event once more. */
async function running(project, args, path) {
  const [{ stripe, env }, { url, sql }] = [await withStripe(), await newDatabase()];
  const settings = { ...env, FAKE_STRIPE: env.STRIPE_CONFIG, DATABASE_URL: url };
  const hasQueue = async () => (await sql("select from pg_tables where tablename = '_queue'")).length > 0;
  const unfinished = () => sql("select * from stripe_inbox.runs where state not in ('done', 'skipped')");
  let server;
  async function start() {
    server = await listen("node", args, { cwd: project.cwd, env: settings });
    stripe.endpoint = server.origin + path;
  }
  async function deliver() {
    expect(new Set((await stripe.deliver()).map(({ status }) => status))).toEqual(new Set([200]));
    await expect.poll(unfinished).toEqual([]);
  }
  async function upgrade() {
    expect(await hasQueue()).toBe(false);
    await server.kill();
    project.upgrade();
    await start();
    stripe.pending.push(...stripe.events);
    await deliver();
    expect(await hasQueue()).toBe(true);
  }
  await start();
  return { stripe, acts: business(stripe), sql, deliver, upgrade, output: () => server.output() };
}

const served = (project) =>
  running(project, (port) => [project.cli(), "serve", "--port", port], "/webhooks/stripe/test");

test.each([
  ["this code", "present"],
  ["0.2.0", "old"],
  ["0.2.0", "present"],
])("an embedded database that %s has filled goes on with the README's %s example", async (filler, example) => {
  const readme = readFileSync("../README.md", "utf8");
  const [file, present] = ["stripe-inbox.config.ts", /^```ts\n(.*?)^```/ms.exec(readme)[1]];
  const upgradeFirst = filler !== "0.2.0";
  // In this folder, 0.2.0 would find Prisma's older PGlite.
  const { cwd, command, upgrade } = onOldRelease(
    { [file]: upgradeFirst ? present : oldProgram("readme") },
    "../examples/express-shop",
  );
  if (upgradeFirst) upgrade();
  await command("sql", /stripe-inbox sql "(create table.*)"/.exec(readme)[1]);
  await command("trigger", "subscription-lifecycle", "--reference", "user_42");
  if (!upgradeFirst) upgrade();
  if (example === "present") writeFileSync(join(cwd, file), present);
  await command("trigger", "subscription-lifecycle", "--reference", "user_43");
  const sums = await command("sql", "select user_id, sum(amount) from credits group by 1 order by 1");
  expect(sums).toMatch(/user_42 +200\s+user_43 +200/);
});

test("the demo's shop records old and new orders once", async () => {
  const shop = await served(onOldRelease({ "stripe-inbox.config.js": oldProgram("demo") }));
  const { acts, sql, stripe } = shop;
  const [paid, later] = [acts.order("ada", { metadata: {} }), acts.order("bruno", { later: true, metadata: {} })];
  const { id } = stripe.create("subscription", { status: "incomplete" });
  await shop.deliver();
  expect(await sql("select session from orders")).toEqual([{ session: paid.id }]);

  await shop.upgrade();
  later.capture();
  stripe.update(id, { status: "active" });
  await shop.deliver();
  expect(await sql("select session from orders")).toEqual([{ session: paid.id }, { session: later.id }]);
  expect(await sql("select status from plans")).toEqual([{ status: "active" }]);
});

test.each(["old", "present"])(
  "the Express shop's %s handlers ship only the new order, and take back from the old",
  async (which) => {
    const folder = "../examples/express-shop";
    const files = filesOf(folder, ["server.js", "handlers.js", "stripe-inbox.config.js"]);
    const project = onOldRelease({ ...files, "handlers.js": oldProgram("express-handlers") }, folder);
    const shop = await running(project, () => ["server.js"], "/webhooks/stripe");
    const old = shop.acts.order("ada");
    shop.acts.refund(old, 100);
    await shop.deliver();

    if (which === "present") writeFileSync(join(project.cwd, "handlers.js"), files["handlers.js"]);
    await shop.upgrade();
    shop.acts.refund(old, 200);
    const { id } = shop.acts.order("bruno");
    await shop.deliver();
    expect(await shop.sql("select id, returned from orders order by returned")).toEqual([
      { id, returned: 0 },
      { id: old.id, returned: 300 },
    ]);
    expect(shop.output().match(/Shipping/g)).toHaveLength(1);
  },
);

test("the Next.js example's handlers keep a member's seats and credits", async () => {
  const folder = "../examples/nextjs";
  const names = ["stripe-inbox.config.ts", ...["db", "mail"].map((name) => `lib/${name}.ts`)];
  const old = ["handlers", "schema"].map((name) => [`lib/${name}.ts`, oldProgram(`nextjs-${name}`)]);
  const app = await served(onOldRelease({ ...filesOf(folder, names), ...Object.fromEntries(old) }, folder));
  const { acts, sql, stripe } = app;
  const { subscription, complete } = acts.signUp("user_1", "cus_1", 900, {});
  const lines = [{ quantity: 1, parent: { subscription_item_details: { proration: false } } }];
  const renew = (seats) => {
    stripe.update(subscription.id, { items: [{ id: "si_1", quantity: seats }] });
    return acts.bill(subscription, 900, "subscription_cycle", { total: 900, lines });
  };
  const member = () => sql("select user_id, seats, (select sum(amount)::int from credits) as balance from members");
  complete();
  const renewal = renew(1);
  await app.deliver();
  expect(await member()).toEqual([{ user_id: "user_1", seats: 1, balance: 100 }]);

  await app.upgrade();
  renew(2);
  acts.refund(renewal, 450);
  await app.deliver();
  expect(await member()).toEqual([{ user_id: "user_1", seats: 2, balance: 150 }]);
});
