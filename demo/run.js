// Gives a small shop a bad day, and reads back from the database what became of each event.
import { once } from "node:events";
import { sampleDay } from "./sample-day.js";
import { clearAway, command, kill, serve, sql, stripe, until } from "./stage.js";

const settled = () => until("not exists (select from stripe_inbox.runs where finished_at is null)");
const say = (label, result = "") => console.log(`  ${label.padEnd(58)} ${result}`.trimEnd());

async function deliver(label, faults) {
  say(label, (await stripe.deliver(faults)).map(({ status }) => status ?? "lost").join(", "));
}

function order(id, fields) {
  const email = `${id.slice(3)}@example.com`;
  const customer = stripe.create("customer", { email }, { event: false }).id;
  const paid = { mode: "payment", status: "complete", payment_status: "paid", amount_total: 4200, currency: "usd" };
  stripe.create(
    "checkout.session",
    { id, customer, customer_details: { email }, ...paid, ...fields },
    { event: "checkout.session.completed" },
  );
}

async function forge() {
  const signature = `t=${Math.floor(Date.now() / 1000)},v1=${"0".repeat(64)}`;
  const request = {
    method: "POST",
    body: JSON.stringify(stripe.events[0]),
    headers: { "stripe-signature": signature },
  };
  return (await fetch(stripe.endpoint, request)).status;
}

async function play() {
  order("cs_plain");
  await deliver("An order, the same event again, and its twin", { duplicate: 1, twin: 1 });

  say("A forged order", await forge());

  stripe.create(
    "invoice",
    { id: "in_declined", amount_due: 900, currency: "usd" },
    { event: "invoice.payment_failed" },
  );
  await deliver("A failed payment, while the mail server is busy");

  stripe.create("subscription", { id: "sub_reordered", status: "incomplete" });
  stripe.update("sub_reordered", { status: "active" });
  stripe.pending.reverse();
  await deliver('A subscription: "active" arrives before "incomplete"');

  order("cs_delayed", { payment_status: "unpaid" });
  await deliver("An order by bank debit, not paid yet");
  await settled();
  stripe.update("cs_delayed", { payment_status: "paid" }, { event: "checkout.session.async_payment_succeeded" });
  await deliver("Days later, its money");

  order("cs_missed");
  await deliver("An order whose delivery never arrives", { drop: 1 });
  await once(command("recover"), "exit");
  say("stripe-inbox recover, which also runs every 15 minutes");
  await settled();

  order("cs_crash", { metadata: { slow_warehouse: "yes" } });
  await deliver("An order that takes a while to ship");
  await until("exists (select from orders where session = 'cs_crash')");
  await kill("SIGKILL");
  say("kill -9 between recording and shipping it, then a restart");
  await serve();
  await settled();
}

async function report() {
  const rows = await sql(`
    select e.object_id, e.type, e.source, e.deliveries, e.twin_of,
      (select string_agg(r.handler || ': ' || (select string_agg(outcome, ', then ' order by number) from stripe_inbox.attempts where run_id = r.id), '; ')
       from stripe_inbox.runs r where r.event_id = e.id and r.handler not like 'stripe-inbox:%') as runs
    from stripe_inbox.events e order by e.received_at`);
  for (const { object_id, type, source, deliveries, twin_of, runs } of rows) {
    const how = source === "recovery" ? "recovered" : twin_of ? "a twin" : `${deliveries}x`;
    console.log(`  ${object_id.padEnd(14)} ${type.padEnd(41)} ${how.padEnd(10)} ${runs ?? "nothing new to do"}`);
  }

  const orders = (await sql("select session from orders order by session")).map(({ session }) => session).join(", ");
  const [{ status }] = await sql("select status from plans");
  const sound = orders === "cs_crash, cs_delayed, cs_missed, cs_plain" && status === "active";
  console.log(
    `\nThe subscription is ${status}. The orders are ${orders}: ${sound ? "none lost, none doubled" : "WRONG"}.`,
  );
  return sound;
}

async function reconcile() {
  console.log("\nstripe-inbox reconcile compares Stripe's own list of payments with what was handled:\n");
  const child = command("reconcile");
  child.stdout.pipe(process.stdout, { end: false });
  const [code] = await once(child, "close");
  return code === 0;
}

/** Adds an ordinary day and two failures to repair, and waits for Ctrl-C. */
async function stayUp() {
  await sampleDay();
  await forge();
  stripe.afterDelivery = settled;
  for (const scenario of ["refund-and-dispute", "payment-failure"]) await stripe.play(scenario);
  order("cs_haruka", { metadata: { sold_out: "1042" }, amount_total: 6800, currency: "jpy" });
  order("cs_lukas", { metadata: { sold_out: "2210" }, amount_total: 12_900, currency: "eur" });
  await stripe.deliver();
  console.log(
    `\nThe dashboard is at ${new URL("/dashboard", stripe.endpoint)}. The user name and the password are "demo". Ctrl-C ends the demo.`,
  );
  await Promise.race([once(process, "SIGINT"), once(process, "SIGTERM")]);
}

try {
  console.log("Starting stripe-inbox serve on an embedded database, with a fake Stripe.\n");
  await serve();
  await play();
  console.log("\nRead back from the database:\n");
  process.exitCode = (await report()) && (await reconcile()) ? 0 : 1;
  if (process.stdout.isTTY && process.stdin.isTTY && !process.env.CI) await stayUp();
} finally {
  await clearAway();
}
