import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { node, until } from "../support/stage.js";
import { interleave, printRatios } from "./rounds.js";
import { farAway, newDatabase } from "./setup.js";

export async function serverless(cluster) {
  const databaseFor = async () => {
    const database = await farAway(cluster, await newDatabase(cluster));
    await database.sql("create table effects (event text, customer text); create table seen (id text primary key)");
    return database;
  };
  const [ours, theirs, beside] = [await databaseFor(), await databaseFor(), await databaseFor()];
  const start = (name, { url }, env) =>
    node([join(import.meta.dirname, "instance.js"), name], { DATABASE_URL: url, ...env });
  const connections = async () =>
    (
      await cluster.sql("select from pg_stat_activity where datname = $1 and backend_type = 'client backend'", [
        ours.name,
      ])
    ).length;
  const measure = (name, database) => async () => {
    const instance = start(name, database);
    await until("an instance", () => instance.output().includes("}"));
    return JSON.parse(instance.output());
  };

  await measure("inbox", ours)();
  const held = await connections();
  await measure("inbox", beside)();
  start("inbox", beside, { CUSTOMER: "cus_slow" });
  await sleep(1500);
  const found = await interleave({
    ours: measure("inbox", ours),
    theirs: measure("by-hand", theirs),
    beside: measure("inbox", beside),
  });
  const of = (name, time) => found[name].map((sample) => sample[time]);
  printRatios("Serverless, the database 2 ms away, in ms", [
    ["Cold, against a hand-written route", of("ours", "cold"), of("theirs", "cold"), 1.3],
    ["Of that, starting and loading code", of("ours", "loaded"), of("theirs", "loaded")],
    ["Warm, against the same", of("ours", "warm"), of("theirs", "warm"), 1.5],
    ["Warm beside another process's slow run, against idle", of("beside", "warm"), of("ours", "warm"), 1],
  ]);
  await sleep(32_000);
  console.log(
    `An instance held ${held} connections. Half a minute after the last froze, ${await connections()} were left.\n`,
  );
}
