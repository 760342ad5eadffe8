// Each input at its usual size and at many times that, from its delivery until its last run is done.
import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { fakeStripe } from "../../dist/testing/index.js";
import { median, printTable } from "../support/report.js";
import { afterwards, COMMAND, memoryOf, server, staged, until, WEBHOOK_PATH } from "../support/stage.js";
import { HEAP } from "./calls.js";
import { newDatabase } from "./setup.js";

const FACTORS = [1, 10, 100];
const CONFIG = ["--config", join(import.meta.dirname, "sizes.config.js")];

const times = (count, make) => Array.from({ length: count }, (_, n) => make(n));
const payout = (event, fields) => (stripe, factor) => stripe.create("payout", fields?.(factor), { event });

const INPUTS = {
  "An event of 4 KB": payout("payout.created", (factor) => ({ text: randomBytes(2000 * factor).toString("hex") })),
  "3 handlers for one event": payout("payout.canceled"),
  "3 steps in one handler": payout("payout.paid"),
  "A step's result of 1 KB": payout("payout.failed"),

  "An order of 3 lines"(stripe, factor, user) {
    const { id } = stripe.merchant().order(user, { amount: 100, quantity: 3 * factor });
    const [line] = stripe.get(id).line_items;
    const one = { ...line, quantity: 1, amount_subtotal: 100, amount_total: 100 };
    stripe.update(id, { line_items: times(3 * factor, (n) => ({ ...one, id: `${line.id}${n}` })) }, { event: false });
  },

  "An order and 1 refund"(stripe, factor, user) {
    const shop = stripe.merchant();
    const order = shop.order(user);
    times(factor, () => shop.refund(order, 1));
  },

  "1 sign-up by one customer"(stripe, factor, user) {
    const shop = stripe.merchant();
    times(factor, () => shop.subscribe(user, { customer: `cus_${user}` }));
  },
};

async function timeInputs(cluster, factor) {
  const stripe = await fakeStripe({ readsPerSecond: Infinity });
  afterwards(() => stripe.close());
  const { url, sql } = await newDatabase(cluster);
  const env = { DATABASE_URL: url, STRIPE_CONFIG: JSON.stringify(stripe.options.stripeConfig), FACTOR: factor };
  const serving = await server([HEAP, COMMAND, "serve", ...CONFIG], env);
  stripe.endpoint = `http://127.0.0.1:${serving.port}${WEBHOOK_PATH}`;
  const unfinished = "select from stripe_inbox.runs where state in ('pending', 'running', 'dead') limit 1";

  let users = 0;
  const cells = [];
  for (const [name, make] of Object.entries(INPUTS)) {
    const samples = [];
    for (let n = 0; n < 3; n++) {
      make(stripe, factor, `user_${users++}`);
      const [began, readsBefore] = [performance.now(), stripe.requests.length];
      await stripe.deliver();
      await until(name, async () => (await sql(unfinished)).length === 0, 300_000, 5);
      samples.push({ ms: performance.now() - began, reads: stripe.requests.length - readsBefore });
    }
    const [ms, reads] = ["ms", "reads"].map((figure) => Math.round(median(samples.map((one) => one[figure]))));
    cells.push(`${ms} ms, ${reads} reads`);
  }
  return [...cells, `${Math.round(await memoryOf(serving))} MB`];
}

export async function sizes(cluster) {
  const columns = [];
  for (const factor of FACTORS) columns.push(await staged(() => timeInputs(cluster, factor)));
  printTable(
    ["Input", ...FACTORS.map((factor) => `${factor}x`)],
    [...Object.keys(INPUTS), "Memory at the end"].map((name, row) => [name, ...columns.map((cells) => cells[row])]),
  );
}
