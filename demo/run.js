// Starts a real server on a throwaway embedded database, gives it a bad day, and reads back what happened.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import Stripe from "stripe";
import { createInbox } from "stripe-inbox";

const secret = "whsec_demo";
for (const name of ["DATABASE_URL", "STRIPE_SECRET_KEY"]) delete process.env[name];
const folder = mkdtempSync(join(tmpdir(), "stripe-inbox-demo-"));
process.chdir(folder);

async function serve() {
  const args = [
    join(import.meta.dirname, "../dist/cli/main.js"),
    "serve",
    "--port",
    "0",
    "-c",
    join(import.meta.dirname, "stripe-inbox.config.js"),
  ];
  const child = spawn(process.execPath, args, {
    env: { ...process.env, STRIPE_WEBHOOK_SECRET: secret },
    stdio: ["ignore", "pipe", "ignore"],
  });
  const [banner] = await once(child.stdout, "data");
  return { child, url: /http\S+test/.exec(banner)[0] };
}

async function send(label, event, signingSecret = secret) {
  const payload = JSON.stringify(event, null, 2);
  const headers = { "stripe-signature": Stripe.webhooks.generateTestHeaderString({ payload, secret: signingSecret }) };
  const response = await fetch(server.url, { method: "POST", body: payload, headers });
  console.log(`  ${label.padEnd(48)} ${response.status} ${(await response.json()).reason}`);
}

const event = (id, type, object) => ({
  id,
  object: "event",
  type,
  created: Math.floor(Date.now() / 1000),
  livemode: false,
  data: { object },
});
const checkout = (id, session, metadata = {}) =>
  event(id, "checkout.session.completed", { id: session, object: "checkout.session", amount_total: 4200, metadata });

const reader = createInbox();
const sql = async (text) => (await reader.pool.query(text)).rows;
async function until(condition) {
  while (!(await sql(`select ${condition} as met`).catch(() => []))[0]?.met) await sleep(50);
}

console.log("Starting stripe-inbox serve on an embedded database.\n");
let server = await serve();
try {
  await send("An order", checkout("evt_order", "cs_1"));
  await send("The same event again", checkout("evt_order", "cs_1"));
  await send("Its twin: another event for the same order", checkout("evt_twin", "cs_1"));
  await send("A forged order", checkout("evt_forged", "cs_free"), "whsec_guessed");
  await send(
    "A failed payment, while the mail server is busy",
    event("evt_invoice", "invoice.payment_failed", { id: "in_1", object: "invoice" }),
  );
  await until("(select count(*) = 2 from stripe_inbox.runs where state = 'done')");
  await send("An order that takes a while to ship", checkout("evt_crash", "cs_2", { slow_warehouse: "yes" }));

  await until("exists (select from orders where session = 'cs_2')");
  server.child.kill("SIGKILL");
  console.log("  kill -9, after recording that order and before shipping it. Starting again.");
  server = await serve();
  await until("not exists (select from stripe_inbox.runs where finished_at is null)");

  console.log("\nRead back from the database:\n");
  const rows = await sql(`
    select e.id, e.deliveries, e.twin_of, r.handler,
      (select string_agg(outcome, ', then ' order by number) from stripe_inbox.attempts where run_id = r.id) as attempts
    from stripe_inbox.events e left join stripe_inbox.runs r on r.event_id = e.id order by e.received_at`);
  for (const { id, deliveries, twin_of, handler, attempts } of rows) {
    console.log(
      `  ${id.padEnd(12)} delivered ${deliveries}x  ${twin_of ? `twin of ${twin_of}, not run` : `${handler}: ${attempts}`}`,
    );
  }

  const orders = (await sql("select session from orders order by session")).map((order) => order.session).join(", ");
  const sound = orders === "cs_1, cs_2";
  console.log(`\nOrders: ${orders}: ${sound ? "none lost, none doubled" : "NOT what was paid for"}.`);
  process.exitCode = sound ? 0 : 1;
} finally {
  await reader.stop();
  server.child.kill();
  await once(server.child, "exit");
  process.chdir(tmpdir());
  rmSync(folder, { recursive: true, force: true });
}
