import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { fakeStripe } from "../../src/testing/index.js";
import { engines, project } from "../support/command.js";

const HANDLERS = "handlers: { plan: onSubscriber(() => {}), credits: onPayment(() => {}) }";
const endpoint = (id, url, enabled_events) => ({
  id,
  object: "webhook_endpoint",
  status: "enabled",
  url,
  enabled_events,
});

/** A business whose customers carry the user's id. Only the newest sign-up has a reference. */
async function liveBusiness() {
  const stripe = await fakeStripe({ readsPerSecond: Infinity });
  onTestFinished(() => stripe.close());
  const m = stripe.merchant({ raises: () => false });
  const signUp = (n, more) => {
    const { id } = stripe.create("customer", { metadata: { userId: `u${n}`, tier: "gold" } }, { event: false });
    return m.subscribe(n === 4 ? "u4" : null, { customer: id, metadata: { plan: "pro" }, ...more });
  };
  for (const n of [1, 2, 3, 4]) signUp(n);
  signUp(5).cancel();
  signUp(6, { debit: true }).first.fail();
  const adopt = async (options, args = [], how) => {
    const app = await project(
      `export default createInbox({ ...${JSON.stringify(stripe.options)}, ${HANDLERS}, ${options} });`,
      how,
    );
    return { app, ...(await app.run(["adopt", ...args])) };
  };
  return { stripe, m, signUp, adopt };
}

test.each(engines)("adopt names the place that finds the old subscribers, and changes nothing (%s)", async (engine) => {
  const { stripe, adopt } = await liveBusiness();
  const { app, code, stdout } = await adopt("", [], { engine, template: false });
  expect([code, stdout]).toEqual([1, expect.stringContaining("4 subscriptions. No user is found for 3")]);
  expect(stdout).toContain('Set findUser: ["reference", "customer.metadata.userId"]');
  expect(stdout).not.toMatch(/metadata\.(plan|tier)/);
  expect(stripe.requests.filter(({ method }) => method !== "GET")).toEqual([]);
  if (engine === "embedded") expect(existsSync(join(app.cwd, ".stripe-inbox"))).toBe(false);
  else expect(await app.sql("select from pg_namespace where nspname = 'stripe_inbox'")).toEqual([]);
});

test("adopt lists what is under way, how the endpoint differs and who shares the account", async () => {
  const { stripe, m, signUp, adopt } = await liveBusiness();
  const underWay = [
    m.order("u1", { debit: true }),
    m.order("u2", { hold: true }),
    signUp(7, { debit: true }).first,
    m.refund(m.order("u3"), 100, { pending: true }),
  ];
  stripe.destinations.push(
    endpoint("we_ours", "https://shop.example.com/hook", ["checkout.session.completed"]),
    endpoint("we_theirs", "https://other.example.com/hook", ["*"]),
  );
  const findUser = 'findUser: ["reference", "customer.metadata.userId"]';
  const first = await adopt(findUser, ["--json", "--url", "shop.example.com"]);
  const found = JSON.parse(first.stdout);
  expect([first.code, found.subscribers]).toMatchObject([1, { withAccess: 5, withoutUser: 0 }]);
  expect(found.underWay.map(({ id }) => id).sort()).toEqual(underWay.map(({ id }) => id).sort());
  expect(found.otherEndpoints).toEqual([expect.stringContaining("we_theirs")]);
  expect(found.findings.filter(({ level }) => level === "problem")).toMatchObject([
    { check: "payments" },
    { check: "events", fix: expect.stringContaining("invoice.paid") },
  ]);

  stripe.destinations[0].enabled_events = ["*"];
  const settled = await adopt(findUser, ["--old-check", "--url", "shop.example.com"]);
  expect([settled.code, settled.stdout]).toEqual([0, expect.stringContaining("Nothing stands in the way.")]);
});

test("adopt asks for the check of the old table with nothing under way, and names the prices that are not ours", async () => {
  const { m, signUp, adopt } = await liveBusiness();
  const forgotten = m.price();
  for (const n of [7, 8]) signUp(n, { price: forgotten });
  const findUser = `findUser: ({ prices, customerId }) => !prices.includes("${forgotten.id}") && customerId`;
  const { underWay, findings } = JSON.parse((await adopt(findUser, ["--json"])).stdout);
  expect(underWay).toEqual([]);
  expect(findings.filter(({ check }) => check === "prices" || check === "payments")).toMatchObject([
    { check: "prices", message: `Not ours: ${forgotten.id} (2).` },
    { check: "payments", level: "problem" },
  ]);
});
