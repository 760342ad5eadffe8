import { mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fakeStripe } from "../../dist/testing/index.js";
import { sign } from "../support/deliveries.js";
import { invoicePaid } from "../support/events.js";
import { median, printTable, round } from "../support/report.js";
import { afterwards, COMMAND, node, program, scratch, server, staged, WEBHOOK_PATH } from "../support/stage.js";
import { writeHistory } from "./history.js";
import { newDatabase } from "./setup.js";

const SIZES = (process.env.EVENTS ?? "1000,1000000").split(",").map(Number);
const ONLY = new RegExp(process.env.ONLY ?? "");
const CONFIG = ["--config", join(import.meta.dirname, "calls.config.js")];
/** Too small to hold the events, or the payments, of the large inbox. */
export const HEAP = "--max-old-space-size=96";
const TOKEN = "a-token-for-the-benchmark";

/** The time of everything that users call, in a small inbox and in a large one. */
export async function calls(cluster) {
  const columns = [];
  for (const events of SIZES) {
    const database = await newDatabase(cluster);
    await prepare(database, events);
    columns.push(await timeCalls(database));
  }
  printTable(
    ["Call", ...SIZES.map((events) => `ms with ${round(events)} events`)],
    [...columns[0].keys()].map((name) => [name, ...columns.map((times) => times.get(name))]),
  );
}

/** Stripe has only one new order and one sign-up, so that the times are the inbox's own. */
async function withStripe({ url }) {
  const stripe = await fakeStripe({ readsPerSecond: Infinity });
  afterwards(() => stripe.close());
  stripe.endpoint = { fetch: async () => new Response() };
  for (const scenario of ["checkout-card", "subscription-lifecycle"]) await stripe.play(scenario, { reference: "new" });
  const secrets = { STRIPE_INBOX_DASHBOARD_PASSWORD: TOKEN, STRIPE_INBOX_TOKEN: TOKEN, CRON_SECRET: TOKEN };
  const env = { DATABASE_URL: url, STRIPE_CONFIG: JSON.stringify(stripe.options.stripeConfig), ...secrets };
  return { env, session: stripe.events.find(({ type }) => type === "checkout.session.completed").data.object.id };
}

export const prepare = (database, events) =>
  staged(async () => {
    await node([join(import.meta.dirname, "method.js"), "drain", "[]"], (await withStripe(database)).env).exited;
    await database.sql("select stripe_inbox.forget_runs(array(select id from stripe_inbox._history))");
    await database.sql("select stripe_inbox.forget_events(array(select seq from stripe_inbox._events))");
    await writeHistory(database, events);
  });

/** Resolves to the milliseconds by name, or to "failed". Set BENCH_LOG to a file to see why. */
export const timeCalls = (database) =>
  staged(async () => {
    const times = new Map();
    for (const [name, measure, changes] of await listCalls(database)) {
      if (!ONLY.test(name)) continue;
      const samples = [await measure().catch(() => NaN)];
      while (!changes && samples.length < 3 && samples[0] < 2000) samples.push(await measure().catch(() => NaN));
      times.set(name, samples.some(Number.isNaN) ? "failed" : median(samples));
      console.error(name, times.get(name));
    }
    return times;
  });

/** Each is a name, a measurement, and whether it changes what it finds, so that it can be timed only once. */
async function listCalls(database) {
  const { env, session } = await withStripe(database);
  const [{ id, object_id, day }] = await database.sql(
    `select *, received_at::date::text as day from stripe_inbox._events
     where received_at > now() - interval '45 days' order by received_at limit 1`,
  );
  const dead = await database.sql("select id from stripe_inbox.runs where state = 'dead' order by id limit 4");
  const [first, second, third, fourth] = [0, 1, 2, 3].map((n) => dead[n]?.id ?? "0");
  const eventFile = join(scratch, "event.json");
  writeFileSync(eventFile, invoicePaid());
  const start = () => server([HEAP, COMMAND, "serve", ...CONFIG], env);
  let serving = await start();

  const timed = (work) => async () => {
    const began = performance.now();
    await work();
    return performance.now() - began;
  };
  const request = (path, init = () => ({})) =>
    timed(async () => {
      if (serving.child.signalCode) serving = await start();
      const isPage = /^\/(dashboard|metrics)/.test(path);
      const headers = { authorization: isPage ? `Basic ${btoa(`:${TOKEN}`)}` : `Bearer ${TOKEN}` };
      const response = await fetch(`http://127.0.0.1:${serving.port}${path}`, { headers, ...init() });
      await response.arrayBuffer();
      if (!response.ok) throw new Error(`${path} answered ${response.status}.`);
    });
  const deliver = (body = invoicePaid()) => ({ method: "POST", body, headers: { "stripe-signature": sign(body) } });
  const page = (name, path) => [`Page: ${name}`, request(`/dashboard${path}`)];
  const route = (name, path = name, init) => [`Route: ${name}`, request(path, init)];
  // 1 is also the code of a command that has worked and found a problem, but only then has it printed something.
  const command = (name, line = name, more = {}) => [
    `Command: ${name}`,
    timed(async () => {
      const args = line.replace("PORT", serving.port).split(" ");
      const { code, output } = await node([HEAP, COMMAND, ...args, ...CONFIG], { ...env, ...more }).exited;
      if (code !== 0 && !(code === 1 && output)) throw new Error(`${name} failed.`);
    }),
  ];
  const inNewProject = (name, ...args) => [
    `Command: ${name}`,
    timed(async () => {
      const folder = mkdtempSync(join(scratch, "project-"));
      writeFileSync(join(folder, "package.json"), '{ "type": "module" }');
      const { code } = await program(process.execPath, [HEAP, COMMAND, name, ...args], { NODE_ENV: "" }, folder).exited;
      if (code !== 0) throw new Error(`${name} failed.`);
    }),
  ];
  const method = (name, ...values) => [
    `Method: ${name}`,
    async () => {
      const args = [HEAP, join(import.meta.dirname, "method.js"), name, JSON.stringify(values)];
      return parseFloat((await node(args, env).exited).output);
    },
  ];
  const view = (name, from) => [`View: ${name}`, method("pool.query", `select * from stripe_inbox.${from}`)[1]];
  const once = (call) => [...call, true];
  const quarter = `from=${new Date(Date.now() - 90 * 86_400_000).toJSON().slice(0, 10)}`;
  const month = "moved_at >= now() - interval '30 days' and moved_at < now()";

  return [
    page("Overview", "/"),
    page("Events", "/events"),
    page("Events, half of them back", `/events?before=${id}`),
    page("Events of a day", `/events?from=${day}&to=${day}`),
    page("Events that happened on a day", `/events?from=${day}&to=${day}&by=happened`),
    page("Events of a pattern", "/events?type=invoice.p*"),
    page("Events of a type that has none", "/events?type=payout.*"),
    page("Events with a dead run", "/events?state=dead"),
    page("Events with an unfinished run", "/events?state=waiting"),
    page("Events that were recovered", "/events?state=recovered"),
    page("Search by email", "/events?q=CUS_42@example.com"),
    page("Search by the start of an email", "/events?q=cus_4@"),
    page("Search by user", "/events?q=user_42"),
    page("Search by object", `/events?q=${object_id}`),
    page("Search that finds nothing", "/events?q=nobody@example.com"),
    page("An event", `/events/${id}`),
    page("A customer", "/customers/cus_42"),
    page("The big customer", "/customers/cus_big"),
    page("Failures", "/failures"),
    page("Dismiss", `/dismiss?id=${id}`),
    page("Payments of 30 days", "/payments"),
    page("Their CSV", "/payments.csv"),
    page("The CSV of 90 days", `/payments.csv?${quarter}`),
    route("/metrics"),
    route("/healthz"),
    route("/subscribers", "/subscribers/user_42"),
    route("/sync", `/sync/checkout.session/${session}`),
    route("/webhooks", WEBHOOK_PATH, deliver),
    route("/cron"),
    method("status"),
    method("subscriber", "user_42"),
    method("sync", "checkout.session", session),
    method("objects.get", "invoice", object_id),
    method("objects.list", "subscription", { customer: "cus_42" }),
    method("recover"),
    method("reconcile"),
    method("drain"),
    view("`money` of a user", "money where user_id = 'user_42'"),
    view("`money` of a payment", `money where payment_id = '${object_id}'`),
    view("`money` of 30 days, added up", `money where ${month} order by status, amount limit 1`),
    view("`payments` of a user", "payments where user_id = 'user_42'"),
    view("`subscriptions` of a user", "subscriptions where user_id = 'user_42'"),
    view("`events` of a customer", "events where customer_id = 'cus_42'"),
    view("`runs` that are dead", "runs where state = 'dead'"),
    inNewProject("init"),
    inNewProject("sql", "select 1"),
    ["Command: serve, until it listens", timed(async () => (await start()).kill())],
    command("migrate"),
    command("status"),
    command("doctor"),
    command("adopt"),
    command("endpoint", "endpoint --url https://shop.example/webhook"),
    command("events"),
    command("events --limit 100000", "events --limit 100000 --json"),
    command("show", "show cus_42@example.com"),
    command("export", "export cus_42"),
    command("export of the big customer", "export cus_big --out big.json"),
    command("send", `send ${eventFile} --fresh --to http://127.0.0.1:PORT${WEBHOOK_PATH}`),
    command("trigger", "trigger checkout-card"),
    command("rehearse", "rehearse checkout-card --reset :>effects --observe cat<effects", { EFFECTS: "effects" }),
    command("reconcile"),
    command("reconcile --csv"),
    command("reconcile --json"),
    command("recover"),
    command("backfill"),
    command("verify", "verify checkout.session"),
    command("replay of 7 days, for an on handler", "replay --handler paid --since 7d"),
    command("replay of 7 days, for onPayment", "replay --handler credits --since 7d"),
    command("replay of 7 days, for a new onPayment", "replay --handler added --since 7d", { NEW_HANDLER: "1" }),
    command("pause", "pause paid"),
    command("resume", "resume paid"),
    once(command("audit", `audit http://127.0.0.1:PORT${WEBHOOK_PATH}`)),
    once(method("retry", first)),
    once(method("dismiss", second, { reason: "Done by hand." })),
    once(method("erase", "user_43")),
    once(command("dismiss", `dismiss ${third} --reason Done.`)),
    once(command("retry", `retry ${fourth}`)),
    once(command("retry --dead")),
    once(command("erase", "erase cus_44@example.com --yes")),
    once(command("erase of the big customer", "erase cus_big --yes")),
    once(command("replay --yes of a day", "replay --handler paid --since 1d --yes")),
    once(command("prune of a day", "prune --before 88d")),
  ];
}
