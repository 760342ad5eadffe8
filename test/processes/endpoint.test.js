import { describe, expect, onTestFinished, test } from "vitest";
import { eventsNeededFor } from "../../src/stripe/changes.js";
import { typesMatching } from "../../src/stripe/event-types.js";
import { KINDS } from "../../src/stripe/kinds.js";
import { SDK_VERSION } from "../../src/stripe/versions.js";
import { fakeStripe } from "../../src/testing/index.js";
import { available } from "../support/available.js";
import { project } from "../support/command.js";
import { delivery, SECRET, sign, snapshot, textOf } from "../support/events.js";

const URL = "https://shop.example/hook";
const HANDLERS = `{ paid: on("invoice.paid", () => {}), plans: on("plan.*", () => {}) }`;

async function shop(handlers = HANDLERS, options = { template: false }) {
  const stripe = await fakeStripe({ readsPerSecond: Infinity });
  onTestFinished(() => stripe.close());
  const { apiKey, stripeConfig } = stripe.options;
  const app = await project(
    `export default createInbox({ ...${JSON.stringify({ apiKey, stripeConfig })}, handlers: ${handlers} });`,
    options,
  );
  const add = (fields) =>
    stripe.destinations.push({
      id: "we_1",
      url: URL,
      status: "enabled",
      enabled_events: ["*"],
      api_version: SDK_VERSION,
      ...fields,
    });
  return { ...app, stripe, add, endpoint: (...args) => app.run(["endpoint", "--url", URL, ...args]) };
}

test("every type that the inbox asks for is one that Stripe's SDK knows", () => {
  const needed = Object.keys(KINDS).flatMap(eventsNeededFor);
  const known = typesMatching([...new Set(needed.map((type) => type.replace(/\..*/, ".*")))]);
  expect(needed.filter((type) => !known.includes(type))).toEqual([]);
});

test("with no key, it prints the types with each pattern written out, and the API version", async () => {
  const app = await project(`export default createInbox({ handlers: ${HANDLERS} });`, { template: false });
  expect(JSON.parse((await app.run(["endpoint", "--json"])).stdout)).toMatchObject({
    apiVersion: SDK_VERSION,
    types: ["invoice.paid", "plan.created", "plan.deleted", "plan.updated"],
    listen: [expect.stringContaining("--events invoice.paid,plan.created,")],
  });
});

test("it changes nothing without --yes, shows the secret once, and keeps the types of others", async () => {
  const { stripe, endpoint } = await shop();
  expect([(await endpoint()).code, stripe.destinations]).toEqual([1, []]);
  const made = await endpoint("--yes");
  expect([made.code, made.stdout.match(/whsec_\w{20}/g).length, made.stderr]).toEqual([0, 1, ""]);
  expect(stripe.destinations).toMatchObject([{ url: URL, api_version: SDK_VERSION, application: null }]);

  Object.assign(stripe.destinations[0], { enabled_events: ["payout.paid", "plan.created"], status: "disabled" });
  expect((await endpoint("--yes")).stdout).not.toContain("whsec_");
  expect(stripe.destinations).toMatchObject([
    {
      status: "enabled",
      enabled_events: ["invoice.paid", "payout.paid", "plan.created", "plan.deleted", "plan.updated"],
    },
  ]);
  expect((await endpoint()).code).toBe(0);
});

test("own, Connect and thin endpoints at one URL are kept apart", async () => {
  const { stripe, endpoint } = await shop(
    `{ refunds: onRefund(() => {}), payouts: on("payout.paid", () => {}, { accounts: "connected" }) }`,
  );
  expect((await endpoint("--yes")).stdout).toContain("with --connect");
  await endpoint("--yes", "--connect");
  expect(JSON.parse((await endpoint("--yes", "--thin", "--json")).stdout).secret).toMatch(/^whsec_\w{20}/);
  expect(stripe.destinations).toMatchObject([
    { application: null, enabled_events: ["refund.created", "refund.failed", "refund.updated"] },
    {
      application: expect.any(String),
      enabled_events: ["account.application.authorized", "account.application.deauthorized", "payout.paid"],
    },
    { event_payload: "thin", events_from: ["@self"], enabled_events: expect.arrayContaining(["v1.refund.created"]) },
  ]);
});

test.skipIf(!available.postgres)(
  "a new API version takes over only once its secret is deployed, and no event runs twice",
  async () => {
    const { stripe, endpoint, add, serve, sql } = await shop(HANDLERS, { engine: "postgres" });
    const old = "2025-03-31.basil";
    add({ api_version: old, enabled_events: ["invoice.paid", "payout.paid"] });
    const states = () => stripe.destinations.map(({ status }) => status);
    const [secret] = /whsec_\w{20}/.exec((await endpoint("--yes")).stdout);
    expect(stripe.destinations[1].enabled_events).toContain("payout.paid");

    const { url } = await serve([], { STRIPE_WEBHOOK_SECRET: `${secret},${SECRET}` });
    const event = snapshot("invoice.paid");
    const send = (api_version, signedWith) => {
      const body = textOf({ ...event, api_version });
      return fetch(delivery(body, { url, signature: sign(body, signedWith) }));
    };
    await send(old, SECRET);
    await endpoint("--yes");
    expect(states()).toEqual(["enabled", "enabled"]);
    await send(SDK_VERSION, secret);
    await endpoint("--yes");
    expect(states()).toEqual(["disabled", "enabled"]);
    expect(await sql("select state from stripe_inbox.runs")).toEqual([{ state: "done" }]);
    expect((await endpoint()).code).toBe(0);
  },
);

test("doctor names the SDK's API version, and refuses one that is too old", async () => {
  const sdkWith = async (stripeConfig) => {
    const app = await project(`export default createInbox(${JSON.stringify({ stripeConfig })});`);
    return JSON.parse((await app.run(["doctor", "--json"])).stdout).find(({ check }) => check === "sdk");
  };
  expect(await sdkWith({})).toMatchObject({ level: "ok", message: expect.stringContaining(SDK_VERSION) });
  expect(await sdkWith({ apiVersion: "2020-08-27" })).toMatchObject({ level: "problem" });
});

describe("doctor finds a problem in", () => {
  const refusing = (path, message, code) => (request) =>
    request.path.startsWith(path) && { status: 403, body: { error: { message, code } } };
  test.each([
    [
      "a key that cannot read what the handlers need",
      {},
      refusing(
        "/v1/charges",
        "Permission denied. The provided key 'rk_test_...read' does not have the required permissions for this " +
          "endpoint on account 'acct_1'. Enabling \"Charges and Refunds Read\" ('charge_read') permissions on this " +
          "key would allow this request to continue.",
        "more_permissions_required",
      ),
      { check: "permissions", fix: expect.stringContaining("/v1/charges: the permission charge_read.") },
    ],
    [
      "such a key, in Stripe's older wording",
      {},
      refusing("/v1/charges", "Having the 'rak_charge_read' permission would allow this request to continue."),
      { check: "permissions", fix: expect.stringContaining("/v1/charges: the permission rak_charge_read") },
    ],
    ["an endpoint for connected accounts only", { application: "ca_1" }, () => {}, { check: "events" }],
    [
      "a disabled endpoint, when the v2 list fails",
      { status: "disabled" },
      refusing("/v2/", "No."),
      { check: "endpoint" },
    ],
  ])("%s", async (_, fields, intercept, problem) => {
    const { stripe, add, run } = await shop("{ refunds: onRefund(() => {}) }", {});
    add(fields);
    stripe.intercept = intercept;
    const { code, stdout } = await run(["doctor", "--json"]);
    expect([code, JSON.parse(stdout).find(({ level }) => level === "problem")]).toMatchObject([1, problem]);
  });
});
