import { subscribe } from "node:diagnostics_channel";
import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { Miniflare, Response } from "miniflare";
import { fakeStripe } from "stripe-inbox/testing";
import { expect, onTestFailed, onTestFinished, test } from "vitest";
import { business } from "../test/support/business.js";
import { cachingProxy } from "../test/support/caching-proxy.js";
import { SECRET, snapshot } from "../test/support/events.js";
import { listen, newDatabase, post, start } from "./support/helpers.js";
import { newProject } from "./support/project.js";

const COMPATIBILITY = { date: "2026-04-01", flags: ["nodejs_compat"] };

// Miniflare's stand-in for Hyperdrive has no listener for errors, so a socket that is reset would end this process.
for (const channel of ["net.server.socket", "net.client.socket"])
  subscribe(channel, ({ socket }) => socket.on("error", () => {}));

async function bundleWorker() {
  const config = {
    name: "shop",
    main: resolve("fixtures/worker.js"),
    compatibility_date: COMPATIBILITY.date,
    compatibility_flags: COMPATIBILITY.flags,
  };
  const { cwd } = newProject({ "wrangler.json": config });
  const env = {
    WRANGLER_SEND_METRICS: "false",
    WRANGLER_HIDE_BANNER: "true",
    WRANGLER_SEND_ERROR_REPORTS: "false",
    XDG_CONFIG_HOME: cwd,
  };
  const wrangler = start(resolve("node_modules/.bin/wrangler"), ["deploy", "--dry-run", "--outdir", "out"], {
    cwd,
    env,
  });
  expect(await wrangler.exited, wrangler.output()).toBe(0);
  return readFileSync(join(cwd, "out/worker.js"), "utf8");
}

test("on workerd, it takes deliveries at once and one after another, retries on schedule, and serves a success page", async () => {
  const [script, database, stripe] = await Promise.all([bundleWorker(), newDatabase(), fakeStripe()]);
  onTestFinished(() => stripe.close());
  expect(script).not.toMatch(/node_modules\/(@electric-sql|commander|jiti)/);
  await database.sql("create table effects (id text)");
  const effects = async () => (await database.sql("select id from effects")).map(({ id }) => id).sort();
  const [hyperdrive, alerts, log] = [await cachingProxy(database.url), [], []];
  onTestFailed(() => console.log(log.join("")));
  const worker = new Miniflare({
    modules: [{ type: "ESModule", path: "worker.js", contents: script }],
    compatibilityDate: COMPATIBILITY.date,
    compatibilityFlags: COMPATIBILITY.flags,
    cf: false,
    hyperdrives: { HYPERDRIVE: Object.assign(new URL(hyperdrive.url), { password: "unused" }).href },
    bindings: { STRIPE: { ...stripe.options, secret: SECRET } },
    serviceBindings: { ALERTS: (request) => (alerts.push(new URL(request.url).pathname), new Response()) },
    handleRuntimeStdio: (...streams) =>
      streams.forEach((stream) => stream.on("data", (text) => log.push(String(text)))),
  });
  onTestFinished(() => worker.dispose());
  const at = (path) => worker.ready.then((origin) => new URL(path, origin).href);
  const hook = await at("/webhook");

  const events = Array.from({ length: 22 }, (_, n) => snapshot(undefined, { customer: `cus_${n % 5}` }));
  const statuses = [await post(hook, events[0]), await post(hook, events[1])];
  statuses.push(...(await Promise.all([...events.slice(2), ...events.slice(2, 6)].map((event) => post(hook, event)))));
  expect(new Set(statuses)).toEqual(new Set([200]));
  await expect.poll(effects).toEqual(events.map(({ id }) => id).sort());

  const flaky = snapshot(undefined, { flaky: true });
  await post(hook, flaky);
  await expect
    .poll(() => database.sql("select from stripe_inbox.runs where attempts = 1 and due_at < now()"))
    .toHaveLength(1);
  expect(await (await worker.getWorker()).scheduled()).toMatchObject({ outcome: "ok" });
  expect(await effects()).toContain(flaky.id);

  const order = business(stripe).order("user_1");
  expect(await (await fetch(await at(`/success/${order.id}`))).json()).toMatchObject({ object: { id: order.id } });
  expect(await effects()).toContain(order.id);
  expect(await (await fetch(await at("/admin"))).text()).toContain("orders");

  // Each request has its own inbox, and still a stranger cannot flood the alerts.
  for (let n = 0; n < 5; n++) expect(await post(hook, snapshot(), "t=1,v1=0")).toBe(400);
  expect(alerts).toEqual(["/handler_failed", "/signature_rejected"]);
  expect(hyperdrive.cached()).toEqual([]);
});

test("as on Supabase, it answers first and finishes the run in waitUntil", async () => {
  const { url, runs } = await newDatabase();
  const env = { SUPABASE_DB_URL: url, STRIPE_WEBHOOK_SECRET: SECRET, DENO_NO_UPDATE_CHECK: "1" };
  const server = await listen(
    "node_modules/.bin/deno",
    () => ["run", "--allow-all", "--no-lock", "fixtures/supabase.js"],
    { env },
  );
  expect(await post(server.origin, snapshot())).toBe(200);
  expect(await runs()).not.toMatchObject([{ state: "done" }]);
  await server.exited;
  expect(await runs()).toMatchObject([{ state: "done" }]);
});
