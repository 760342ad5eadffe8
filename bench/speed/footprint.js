import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { post } from "../support/deliveries.js";
import { invoicePaid } from "../support/events.js";
import { median, percentile, printTable, round } from "../support/report.js";
import { COMMAND, memoryOf, node, staged, until } from "../support/stage.js";
import { fill, requests, send } from "./load.js";
import { interleave } from "./rounds.js";
import { CONFIG, newDatabase, serve } from "./setup.js";

const finished = (database) =>
  until(
    "the runs",
    async () => (await database.sql("select from stripe_inbox.runs where finished_at is null limit 1")).length === 0,
    300_000,
    500,
  );

export async function footprint(cluster) {
  const rows = [];
  for (const measure of [slowHandlers, idleLatency, storage, coldStart, idleQueries])
    rows.push(...(await staged(() => measure(cluster))));
  printTable(["Measure", "Result"], rows);
}

async function slowHandlers(cluster) {
  const p99 = (env) => () =>
    staged(async () => {
      const { port } = await serve(await newDatabase(cluster), env);
      await send(port, requests(5000));
      return percentile((await send(port, requests(15_000))).times, 0.99);
    });
  const { none, slow } = await interleave({ none: p99({ WORKER: "false" }), slow: p99({ HANDLER_MS: "12000" }) });
  return [
    [
      "p99 acknowledgement at full load: no worker / handlers of 12 s",
      `${round(median(none))} ms / ${round(median(slow))} ms`,
    ],
  ];
}

async function idleLatency(cluster) {
  async function latency(apart) {
    const database = await newDatabase(cluster);
    const receiver = await serve(database, { PRINT_STARTS: "1", WORKER: String(!apart) });
    const worker = apart
      ? node([COMMAND, "work", ...CONFIG], { DATABASE_URL: database.url, PRINT_STARTS: "1" })
      : receiver;
    const times = [];
    for (let n = 0; n < 11; n++) {
      await sleep(2500 + 1000 * Math.random());
      const body = invoicePaid();
      const started = new RegExp(`${JSON.parse(body).id} (\\S+)\n`);
      const sentAt = performance.timeOrigin + performance.now();
      await post(receiver.port, body);
      await until("the handler", () => started.test(worker.output()));
      times.push(started.exec(worker.output())[1] - sentAt);
    }
    return `${round(median(times))} ms`;
  }
  const results = await Promise.all([latency(false), latency(true)]);
  return [["Delivery to handler when idle: in one process / with a separate `work`", results.join(" / ")]];
}

async function storage(cluster) {
  const database = await newDatabase(cluster);
  await fill((await serve(database)).port, 20_000);
  await finished(database);
  const [{ bytes }] = await database.sql(
    "select sum(pg_total_relation_size(oid)) as bytes from pg_class where relnamespace = 'stripe_inbox'::regnamespace and relkind = 'r'",
  );
  return [
    [
      `Stored for each event of ${round(invoicePaid().length)} bytes, with a run and all indexes`,
      `${round(bytes / 20_000)} bytes`,
    ],
  ];
}

async function coldStart() {
  const importing = (url) => async () => {
    const script = `const began = performance.now(); await import(${JSON.stringify(url)}); console.log(performance.now() - began)`;
    return Number((await node(["--input-type=module", "-e", script]).exited).output);
  };
  const { ours, sdk } = await interleave({
    ours: importing(pathToFileURL(join(COMMAND, "../../index.js"))),
    sdk: importing(import.meta.resolve("stripe")),
  });
  return [
    [
      "Cold import: `stripe-inbox`, the SDK included / Stripe's SDK alone",
      `${round(median(ours))} ms / ${round(median(sdk))} ms`,
    ],
  ];
}

async function idleQueries(cluster) {
  const database = await newDatabase(cluster);
  await cluster.sql("create extension if not exists pg_stat_statements");
  await cluster.sql(`alter database ${database.name} set pg_stat_statements.track = top`);
  await serve(database);
  await sleep(5000);
  await cluster.sql("select pg_stat_statements_reset()");
  await sleep(60_000);
  const [{ calls }] = await cluster.sql("select sum(calls) as calls from pg_stat_statements");
  return [["Queries in a minute from an idle worker", calls]];
}

/** Five minutes of 1,000 events a second, received and handled by one `serve`. */
export async function soak(cluster) {
  const database = await newDatabase(cluster);
  const server = await serve(database);
  const minutes = [];
  for (let minute = 0; minute < 5; minute++) {
    const samples = [];
    for (let second = 0; second < 60; second++) {
      await Promise.all([sleep(1000), send(server.port, requests(1000))]);
      samples.push(await memoryOf(server));
    }
    minutes.push(samples);
  }
  await finished(database);
  printTable(
    ["Memory at 1,000 events a second, MB", ...minutes.map((_, index) => `Minute ${index + 1}`)],
    [
      ["Median", ...minutes.map(median)],
      ["Peak", ...minutes.map((samples) => Math.max(...samples))],
    ],
  );
}
