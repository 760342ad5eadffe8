// Does business at the fake, as its scenarios and the other tests do, and records what the fake then says.
import { SCENARIOS } from "../../src/testing/fake/scenarios.js";
import { fakeStripe } from "../../src/testing/index.js";
import { isBeforeBasil } from "./evidence.js";
import { askAbout, recordingClient, VERSIONS } from "./record.js";

function trade(m, customer) {
  const own = (how) => m.elements({ amount: 1900, customer, ...how });
  const refunded = own();
  for (const amount of [1000, 500]) m.refund(refunded, amount);
  m.refund(refunded, 100).fail();
  m.dispute(own()).lose();
  own({ debit: true });
  own({ hold: true });
  own({ hold: true }).capture(1200);
  own({ hold: true }).release();

  m.order("order", { customer, invoice: true });
  m.subscribe("trial", { customer, trialDays: 14 });
  m.subscribe("coupon", { customer, percentOff: 100 });
  const subscriber = m.subscribe("member", { customer });
  m.creditNote(subscriber.first, 500, { refund: 300 });
  subscriber.change({ price: m.price({ amount: 2900 }), left: 0.5 });
  subscriber.cancel();

  for (const record of [true, false]) m.invoice(customer, 9000, { open: true }).payOutside({ record });
  m.invoice(customer, 900, { open: true }).markUncollectible();
  m.invoice(customer, 900, { open: true }).payPart(400);
  for (const amount of [20, -500]) m.invoice(customer, amount);
  m.price({ active: false });
}

async function record(apiVersion) {
  const fake = await fakeStripe({ seed: 1, readsPerSecond: Infinity, defaultApiVersion: apiVersion });
  try {
    const { stripe, exchanges } = recordingClient(fake.options.apiKey, { ...fake.options.stripeConfig, apiVersion });
    const { id, created } = await stripe.customers.create({});
    fake.endpoint = { fetch: async () => new Response() };
    // Scenarios follow the SDK's version.
    if (apiVersion === VERSIONS[0]) for (const name of Object.keys(SCENARIOS)) await fake.play(name);
    trade(fake.merchant({ beforeBasil: isBeforeBasil(apiVersion) }), id);
    await stripe.checkout.sessions.create({ customer: id, mode: "setup" });

    const customers = (await stripe.customers.list({ limit: 100 })).data;
    await askAbout(stripe, apiVersion, customers, created);
    await stripe.customers.del(id);
    await stripe.customers.retrieve(id);
    return { exchanges, events: [], objects: [] };
  } finally {
    await fake.close();
  }
}

export const recordFake = () => Promise.all(VERSIONS.map(record));
