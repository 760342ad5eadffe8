import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { releaseFolder, unpackReleases } from "../../test/support/releases.js";
import { post } from "../support/deliveries.js";
import { invoicePaid } from "../support/events.js";
import { printTable } from "../support/report.js";
import { COMMAND, node, scratch, server, staged, until } from "../support/stage.js";
import { fill } from "./load.js";
import { CONFIG, newDatabase, serve } from "./setup.js";

const SENDERS = 8;

/** 90 days in format 2, straight into the tables. Each event has a real body and a run. One in 1,000 is dead. */
const historyOf = (events) => `
  set synchronous_commit = off;
  insert into stripe_inbox._events
    (livemode, id, type, created_at, received_at, source, deliveries, object_id, customer_id)
  select false, 'evt_' || md5(n::text), 'invoice.paid', at, at, 'webhook', 1, 'in_' || md5(n::text), 'cus_' || n % 50000
  from generate_series(1, ${events}) n, lateral (select now() - (1 - n / ${events}.0) * interval '90 days' as at) time;
  create temporary view history as select * from stripe_inbox._events where seq > 1000;
  insert into stripe_inbox._bodies
  select seq, (select body from stripe_inbox._bodies where event_seq = 1 + seq % 1000) from history;
  insert into stripe_inbox._runs (livemode, event_seq, handler, lane, object_id, customer_id, state, ready, attempts,
    created_at, finished_at, handler_set)
  select false, seq, 'paid', stripe_inbox.lane_of(false, 'lane ' || customer_id), object_id, customer_id,
    case when seq % 1000 = 0 then 'dead' else 'done' end, false, 1, received_at, received_at,
    (select id from stripe_inbox._handler_sets)
  from history;
  insert into stripe_inbox._attempts (run_id, started_at, number, outcome)
  select id, created_at, 1, 'done' from stripe_inbox._runs where event_seq > 1000;
  analyze`;

/** Upgrades the schema of a 0.2.0 server while deliveries go on, and then sends them to a server of this release. */
export async function upgrade(cluster, sizes = [100_000, 1_000_000]) {
  unpackReleases();
  const rows = [];
  for (const events of sizes) rows.push(await staged(() => upgradeWith(cluster, events)));
  printTable(["Upgrade from 0.2.0: events", "`migrate`, s", "Longest with no delivery stored, s", "Refused"], rows);
}

async function upgradeWith(cluster, events) {
  const [folder, config] = [releaseFolder("0.2.0"), join(scratch, "old.config.mjs")];
  writeFileSync(
    config,
    `import { createInbox, on } from "${folder}/dist/index.js";
     export default createInbox({ mode: "test", retentionDays: 365,
       handlers: { paid: on("invoice.paid", () => {}) } });`,
  );
  const database = await newDatabase(cluster);
  const env = { DATABASE_URL: database.url };
  const runs = async (where) =>
    (await database.sql(`select count(*)::int from stripe_inbox.runs where ${where}`))[0].count;
  let { port } = await server([join(folder, "dist/cli/main.js"), "serve", "--config", config], env);
  await fill(port, 1000);
  await until("the first runs", async () => (await runs("state <> 'done'")) === 0);
  await database.sql(historyOf(events));
  await database.sql("checkpoint");
  const [{ now }] = await database.sql("select now()::text");

  let [sending, stored, refused, storedAt, longestMs] = [true, 0, 0, performance.now(), 0];
  const senders = Array.from({ length: SENDERS }, async () => {
    // A refused event is sent again, as Stripe would.
    for (let body; sending || body; await sleep(20)) {
      if ((await post(port, (body ??= invoicePaid()))) === 200) {
        longestMs = Math.max(longestMs, performance.now() - storedAt);
        [body, storedAt] = [undefined, performance.now()];
        stored++;
      } else refused++;
    }
  });
  await sleep(5000);
  const began = performance.now();
  if ((await node([COMMAND, "migrate", ...CONFIG], env).exited).code !== 0) throw new Error("migrate failed.");
  const migrateMs = performance.now() - began;
  ({ port } = await serve(database));
  await sleep(5000);
  sending = false;
  await Promise.all(senders);

  await until("the runs", async () => (await runs("finished_at is null")) === 0);
  const done = await runs(`state = 'done' and created_at > '${now}'`);
  if (stored !== done) throw new Error(`${stored} events were stored, and ${done} runs done.`);
  return [events, migrateMs / 1000, longestMs / 1000, refused];
}
