import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { onCheckoutPaid, onInvoicePaid, onRefund } from "../../src/index.js";
import { peopleRemover, withoutSecrets } from "../../src/operate/anonymise.js";
import { fakeStripe, rehearse, testInbox } from "../../src/testing/index.js";
import { available } from "../support/available.js";
import { project } from "../support/command.js";

const HANDLERS =
  "{ orders: onCheckoutPaid(({ user }) => user()), credits: onInvoicePaid(({ user }) => user()), refunds: onRefund(({ user }) => user()) }";

/** A production whose payments are a month old by the time that they are exported. */
async function production(format, ...scenarios) {
  const stripe = await fakeStripe({ format, readsPerSecond: Infinity, now: () => Date.now() - 40 * 86_400_000 });
  onTestFinished(() => stripe.close());
  const config = `export default createInbox({ ...${JSON.stringify(stripe.options)}, readsPerSecond: Infinity, handlers: ${HANDLERS} });`;
  const app = await project(config, { engine: available.postgres ? "postgres" : "embedded" });
  stripe.endpoint = (await app.serve()).url;
  for (const [scenario, values] of scenarios) await stripe.play(scenario, values);
  await expect.poll(() => app.sql("select from stripe_inbox.runs where finished_at is null")).toEqual([]);
  const exported = async (id, ...flags) => {
    expect(await app.run(["export", id, "--out", "incident.json", ...flags])).toMatchObject({ code: 0 });
    return readFileSync(join(app.cwd, "incident.json"), "utf8");
  };
  return { ...app, stripe, exported, file: join(app.cwd, "incident.json") };
}

test.each(["snapshot", "thin"])(
  "one payment of %s events is exported without its people, and plays in trigger and rehearse",
  async (format) => {
    const values = { customer: "cus_1", email: "Private@Shop.example", reference: "u9" };
    const { stripe, exported, file, run, sql } = await production(
      format,
      ["refund-and-dispute", values],
      ["checkout-card", { ...values, reference: "other" }],
    );
    const [{ id }] = await sql(
      "select id from stripe_inbox.payments where user_id = 'u9' and kind = 'checkout.session'",
    );
    expect(await exported(id, "--keep-personal-data")).toContain("Private@Shop.example");
    expect(await exported(id)).not.toMatch(/private@|Jenny|Rosen|_secret_\w|"other"/i);

    const reads = stripe.requests.length;
    const { code, stdout } = await run(["trigger", "incident.json"]);
    expect([code, stdout.match(/ (orders|refunds) .*done$/gm).length, stripe.requests.length]).toEqual([0, 3, reads]);

    const seen = new Set();
    const handlers = {
      orders: onCheckoutPaid(
        async ({ lineItems, user }) => void seen.add(`${await user()} ${lineItems[0].description}`),
      ),
      refunds: onRefund(
        ({ refund, purchase }) => void seen.add(`${refund.id} ${purchase.id} ${seen.has("u9 Teapot")}`),
      ),
    };
    const { observed } = await rehearse({
      handlers,
      scenario: file,
      setup: () => seen.clear(),
      observe: () => [...seen].sort(),
    });
    expect(observed).toEqual([
      expect.stringContaining(`${id} true`),
      expect.stringContaining(`${id} true`),
      "u9 Teapot",
    ]);
  },
);

test("a subscriber is exported by the application's user id, and plays in testInbox", async () => {
  const { exported, run } = await production("snapshot", ["subscription-trial", { reference: "u5" }]);
  const file = JSON.parse(await exported("u5"));
  const seen = [];
  const t = await testInbox({
    handlers: {
      credits: onInvoicePaid(async ({ invoice, user }) => seen.push(`${await user()} ${invoice.amount_paid}`)),
      refunds: onRefund(({ purchase }) => seen.push(`refund of ${purchase.object}`)),
    },
  });
  onTestFinished(t.close);
  await t.stripe.play(file);
  expect(seen.sort()).toEqual(["refund of invoice", "u5 0", "u5 2700", "u5 900", "u5 900"]);
  expect(await run(["export", "cus_nobody"])).toMatchObject({ code: 1, stdout: "" });
  await expect(t.stripe.play({ id: "evt_1" })).rejects.toThrow("use `send`");
});

test("people are replaced wherever they are quoted, and products are left as they are", () => {
  const address = { line1: "1 Rue Lepic", city: "Paris", postal_code: "75018", country: "FR" };
  const session = {
    customer_details: {
      name: "Zoë Martin",
      email: "Zoe@x.example",
      phone: "+33123456",
      address,
      tax_ids: [{ type: "eu_vat", value: "FR123" }],
    },
    custom_fields: [{ key: "gift", text: { value: "For Léa" } }],
    description: "Teapot for zoë martin, 1 Rue Lepic",
    metadata: { plan_name: "Pro", contact: "zoe@x.example" },
    product: { object: "product", name: "Teapot" },
    url: "https://checkout.stripe.com/c/pay/cs_live_1#abc",
    hosted_invoice_url: "https://billing.shop.example/i/abc",
  };
  const clean = peopleRemover([session])(withoutSecrets(session));
  expect(JSON.stringify(clean)).not.toMatch(/zo[eë]|martin|lepic|paris|75018|33123|FR123|Léa|abc/i);
  expect(clean).toMatchObject({
    product: session.product,
    metadata: { plan_name: "Pro", contact: clean.customer_details.email },
  });
});
