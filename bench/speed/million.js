import { median, printTable } from "../support/report.js";
import { COMMAND, node } from "../support/stage.js";
import { interleave, printRatios } from "./rounds.js";
import { rateOf, topUpInbox } from "./runs.js";
import { CONFIG, newDatabase, serve } from "./setup.js";

/** 90 days of 50,000 customers, written straight into the tables. Each event has one of 1,000 real bodies. */
const EVENTS = `
  set synchronous_commit = off;
  insert into stripe_inbox._events (livemode, id, type, created_at, received_at, source, deliveries, twin_key, object_id, customer_id, email)
  select false, 'evt_' || md5(n::text), (array['invoice.paid', 'invoice.created', 'charge.succeeded'])[1 + n % 3], at, at, 'webhook', 1,
    md5(n::text)::uuid, 'in_' || md5((n / 3)::text), 'cus_' || n / 3 % 50000, 'cus_' || n / 3 % 50000 || '@example.com'
  from generate_series(1, 1000000) n, lateral (select now() - (1000000 - n) * interval '7.5 seconds' as at) time;
  create temporary view history as select * from stripe_inbox._events where seq > 1000;
  insert into stripe_inbox._bodies
  select seq, (select body from stripe_inbox._bodies where event_seq = 1 + seq % 1000) from history;
  insert into stripe_inbox._originals select twin_key, seq, false from history;`;

/** Each event has a run, and one in 1,000 is dead. */
const RUNS = `
  create temporary table old_runs as
  select nextval(pg_get_serial_sequence('stripe_inbox._queue', 'id')) as id, livemode, seq, 'event' as type, handler,
    topic, '' as kind, stripe_inbox.lane_of(false, 'lane ' || customer_id), object_id, customer_id, received_at,
    seq % 1000 = 0 as dead
  from history, (select handler, topic from stripe_inbox._queue where type = 'event' limit 1) route;
  insert into stripe_inbox._history (id, livemode, event_seq, type, handler, topic, kind, lane, object_id, customer_id,
    created_at, started_at, finished_at, attempts, state)
  select id, livemode, seq, type, handler, topic, kind, lane_of, object_id, customer_id,
    received_at, received_at, received_at, 1, 'done'
  from old_runs where not dead;
  insert into stripe_inbox._queue (id, livemode, event_seq, type, handler, topic, kind, lane, object_id, customer_id,
    created_at, blocked_by, due_at)
  select id, livemode, seq, type, handler, topic, kind, lane_of, object_id, customer_id, received_at, 'person', 'infinity'
  from old_runs where dead;
  insert into stripe_inbox._progress (run_id, waiting_since, attempts, failures, last_error)
  select id, received_at, 1, 1, 'No user for ' || customer_id from old_runs where dead;
  insert into stripe_inbox._attempts (run_id, started_at, number, outcome) select id, received_at, 1, 'done' from old_runs;
  insert into stripe_inbox._steps (run_id, name) select id, 'record' from old_runs`;

export async function million(cluster) {
  const database = await newDatabase(cluster);
  await topUpInbox(database, 1000);
  await database.sql(EVENTS + RUNS);

  const rates = await interleave({
    usual: rateOf("inbox-transaction", await newDatabase(cluster)),
    million: rateOf("inbox-transaction", database),
  });
  printRatios("Runs a second, against our own rate", [
    ["With a million finished runs kept", rates.million, rates.usual, 0.85],
  ]);

  const { port } = await serve(database, { WORKER: "false", STRIPE_INBOX_DASHBOARD_PASSWORD: "bench" });
  const [{ id, object_id, day }] = await database.sql(
    "select *, received_at::date::text as day from stripe_inbox._events where seq = 500000",
  );
  const timed = (work) => async () => {
    const began = performance.now();
    await work();
    return performance.now() - began;
  };
  const page = (path) =>
    timed(async () => {
      const response = await fetch(`http://127.0.0.1:${port}/dashboard${path}`, {
        headers: { authorization: `Basic ${btoa(":bench")}` },
      });
      if (!response.ok) throw new Error(`${path} answered ${response.status}.`);
      await response.text();
    });
  const command = (...args) =>
    timed(async () => {
      if ((await node([COMMAND, ...args, ...CONFIG], { DATABASE_URL: database.url }).exited).code !== 0)
        throw new Error(`${args[0]} failed.`);
    });

  const times = await interleave({
    Overview: page("/"),
    Events: page("/events"),
    "Events, 500,000 back": page(`/events?before=${id}`),
    "Events of a day": page(`/events?from=${day}&to=${day}`),
    "Events of a pattern": page("/events?type=charge.*"),
    "Events of a type that has none": page("/events?type=payout.*"),
    "Events with a dead run": page("/events?state=dead"),
    "Events with an unfinished run": page("/events?state=waiting"),
    "Search by email": page("/events?q=CUS_4242@example.com"),
    "Search by object": page(`/events?q=${object_id}`),
    "Search that finds nothing": page("/events?q=nobody@example.com"),
    "An event": page(`/events/${id}`),
    "A customer": page("/customers/cus_4242"),
    Failures: page("/failures"),
    Metrics: page("/metrics"),
    "`show <email>`, the whole process": command("show", "cus_4242@example.com"),
    "`migrate` with nothing to do, to compare": command("migrate"),
  });
  printTable(
    ["With a million events", "ms"],
    Object.entries(times).map(([name, samples]) => [name, median(samples)]),
  );
}
