import { rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { fakeStripe } from "../../src/testing/index.js";
import { application, receiver } from "../support/application.js";
import { engines, project } from "../support/command.js";

const engine = engines.at(-1);
const TOKEN = "token-of-the-routes";

/** A folder with nothing in it but a `.env` file. */
async function folder(variables, config) {
  const stripe = await fakeStripe({ readsPerSecond: Infinity });
  onTestFinished(() => stripe.close());
  const { secret, apiKey, stripeConfig } = stripe.options;
  const all = { STRIPE_SECRET_KEY: apiKey, STRIPE_API_BASE: `http://127.0.0.1:${stripeConfig.port}/`, ...variables };
  const files = {
    ".env": Object.entries(all)
      .map(([name, value]) => `${name}="${value}"\r\n`)
      .join(""),
    ...config,
  };
  const p = await project(undefined, { engine, files, env: { STRIPE_WEBHOOK_SECRET: secret } });
  rmSync(join(p.cwd, "node_modules"), { recursive: true });
  return { ...p, stripe, ...stripe.merchant() };
}

test("with variables alone, every command knows the handlers, and serve answers the two JSON routes", async () => {
  const [app, raw] = [await application("whsec_own"), await receiver()];
  const p = await folder({
    STRIPE_INBOX_DELIVER_TO: app.url,
    STRIPE_INBOX_DELIVER_SECRET: "whsec_own",
    STRIPE_INBOX_FORWARD_TO: raw.url,
    STRIPE_INBOX_FORWARD_TYPES: "customer.subscription.created, payout.*",
    STRIPE_INBOX_FIND_USER: "metadata.user_id, reference",
    STRIPE_INBOX_TOKEN: TOKEN,
  });
  const server = await p.serve();
  const get = async (path, token = TOKEN) => {
    const response = await fetch(new URL(path, server.url), { headers: { authorization: `Bearer ${token}` } });
    return { status: response.status, ...(await response.json()) };
  };
  await expect
    .poll(() => get("/subscribers/nobody"))
    .toEqual({ status: 200, subscription: null, subscriptions: [], items: [] });

  // The visitor is ahead of Stripe's events.
  const { id, session, first } = p.subscribe("ann", { price: p.price(), metadata: { user_id: "team/7 é" } });
  await expect.poll(() => get(`/sync/checkout.session/${session}`)).toMatchObject({ status: 200, settled: true });
  expect(app.state()).toEqual([
    { id: first.id, user: "team/7 é", amount: 900, returned: 0 },
    { user: "team/7 é", plan: id },
  ]);
  expect(await get(`/subscribers/${encodeURIComponent("team/7 é")}`)).toMatchObject({ subscription: { id } });
  const refusals = [
    await get("/subscribers/ann", "wrong"),
    await get(`/sync/checkout.session/${session}`, ""),
    await get("/sync/checkout.session/cs_test_unknown"),
    await get("/sync/checkout/cs_1"),
    await get("/subscribers/ann?mode=live"),
  ];
  expect(refusals.map(({ status, error }) => `${status} ${error.code}`)).toEqual([
    "401 wrong_token",
    "401 wrong_token",
    "404 not_found",
    "400 unknown_kind",
    "400 wrong_mode",
  ]);
  await server.kill("SIGTERM");

  const backfill = await p.run(["backfill", "subscription"], { STRIPE_INBOX_FIND_USER: "reference" });
  expect(backfill).toMatchObject({ code: 2, stderr: expect.stringContaining("by reference, and the server does not") });
  expect((await p.run(["backfill", "subscription"])).code).toBe(0);
  // No event was delivered.
  expect(await p.run(["recover"])).toMatchObject({ code: 0 });
  expect((await p.run(["endpoint"])).stdout).toMatch(/invoice\.paid[^]*payout\./);
  const replay = ["replay", "--handler", "inbox.payment", "--since", "1h", "--redo", "deliver", "--yes"];
  expect(await p.run(replay)).toMatchObject({ code: 0, stderr: "" });
  p.start(["work"]);
  await expect.poll(() => raw.messages().map(({ type }) => type)).toEqual(["customer.subscription.created"]);
  await expect.poll(() => app.messages().filter(({ type }) => type === "inbox.payment")).toHaveLength(2);
  expect(app.state()).toHaveLength(2);
});

test("the routes are closed without a token, and a request that takes too long alerts", async () => {
  const [app, slack] = [await receiver(() => {}), await receiver()];
  const p = await folder({
    STRIPE_INBOX_DELIVER_TO: app.url,
    STRIPE_INBOX_DELIVER_TYPES: "payment",
    STRIPE_INBOX_TIMEOUT_SECONDS: "1s",
    STRIPE_INBOX_ALERT_URL: slack.url,
  });
  p.stripe.endpoint = (await p.serve()).url;
  for (const path of ["/subscribers/ann", "/sync/customer/cus_1"])
    expect((await fetch(new URL(path, p.stripe.endpoint), { headers: { authorization: "Bearer " } })).status).toBe(403);
  p.subscribe("ann", { price: p.price() });
  await p.stripe.deliver();
  await expect
    .poll(() => slack.messages().map(({ text }) => text))
    .toContainEqual(expect.stringContaining("inbox.payment"));
  expect(new Set(app.messages().map(({ type }) => type))).toEqual(new Set(["inbox.payment"]));
});

test("with variables alone, a backfill leaves its payments to the server, which finds their users", async () => {
  const app = await receiver();
  const p = await folder({ STRIPE_INBOX_DELIVER_TO: app.url, STRIPE_INBOX_DELIVER_TYPES: "payment" });
  p.order("ann");
  const backfill = ["backfill", "checkout.session", "--run", "inbox.payment", "--yes"];
  expect((await p.run(backfill, { STRIPE_INBOX_FIND_USER: "email" })).stdout).toContain("A worker will finish them.");
  p.start(["work"]);
  await expect.poll(() => app.messages().map(({ user }) => user)).toEqual(["ann"]);
});

test.each(["ts", "mjs"])("a .%s config file in a folder with no packages loads", async (extension) => {
  const app = await application("whsec_fake");
  const config = `import Stripe from "stripe";
    import { createInbox, deliver } from "stripe-inbox";
    import { toSlack } from "stripe-inbox/alerts";
    export default createInbox({ handlers: deliver("${app.url}"), findUser: () => typeof Stripe + typeof toSlack });`;
  const p = await folder({}, { [`stripe-inbox.config.${extension}`]: config });
  expect(await p.run(["trigger", "checkout-card"])).toMatchObject({ code: 0 });
  expect(app.state()).toMatchObject([{ user: "functionfunction" }]);
});

test("a mistyped variable is named", async () => {
  const { code, stderr } = await (await folder({ STRIPE_INBOX_DELIVERY_TO: "http://127.0.0.1:1" })).run(["serve"]);
  expect([code, stderr]).toEqual([2, expect.stringContaining('Did you mean "STRIPE_INBOX_DELIVER_TO"?')]);
});

describe("an application's own tests", () => {
  async function check(flaw, ...args) {
    const app = await application("whsec_fake", flaw);
    const p = await folder({ STRIPE_INBOX_DELIVER_TO: app.url });
    return p.run([...args, ...app.shell, ...(args[0] === "audit" ? app.outage : [])]);
  }

  test.each([
    [undefined, 0, /checkout-card: \d+ trials ended the same\./],
    ["no unique id", 1, /FAILED[^]*crashes in "inbox.payment"[^]*under a unique index/],
  ])("rehearse, with the flaw %s", async (flaw, code, output) => {
    expect(await check(flaw, "rehearse", "checkout-card")).toMatchObject({
      code,
      stdout: expect.stringMatching(output),
    });
  });

  test.each([
    [undefined, []],
    ["no unique id", ["duplicates-at-once"]],
    ["no sequence", ["older-subscriber"]],
    ["200 for an error", ["database-down"]],
  ])("audit, with the flaw %s", async (flaw, findings) => {
    const { stdout } = await check(flaw, "audit", "--json", "--settle", "0.01", "--scenario", "subscription-lifecycle");
    const notPassed = JSON.parse(stdout).results.filter(
      ({ outcome, check }) => outcome !== "passed" && check !== "prompt",
    );
    expect(notPassed.map(({ check, outcome }) => `${outcome} ${check}`)).toEqual(
      findings.map((one) => `finding ${one}`),
    );
  });
});
