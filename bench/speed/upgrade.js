import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { releaseFolder, unpackReleases } from "../../test/support/releases.js";
import { post } from "../support/deliveries.js";
import { invoicePaid } from "../support/events.js";
import { percentile, printTable } from "../support/report.js";
import { scratch, server, until } from "../support/stage.js";
import { fill } from "./load.js";
import { HISTORY } from "./million.js";
import { newDatabase, serve } from "./setup.js";

const SENDERS = 8;

/** Starts this release beside a 0.1.0 server that holds a million events, while deliveries go on. */
export async function upgrade(cluster) {
  unpackReleases();
  const [folder, config] = [releaseFolder("0.1.0"), join(scratch, "old.config.mjs")];
  writeFileSync(
    config,
    `import { createInbox, on } from "${folder}/dist/index.js";
     export default createInbox({ mode: "test", handlers: { paid: on("invoice.paid", () => {}) } });`,
  );
  const database = await newDatabase(cluster);
  const count = async (from) => (await database.sql(`select count(*)::int from stripe_inbox.${from}`))[0].count;
  let { port } = await server([join(folder, "dist/cli/main.js"), "serve", "--config", config], {
    DATABASE_URL: database.url,
  });
  await fill(port, 1000);
  await until("the first runs", async () => (await count("runs where state <> 'done'")) === 0);
  await database.sql(HISTORY);
  await database.sql("checkpoint");
  const runsBefore = await count("runs where state = 'done'");

  const phases = [];
  const begin = (name) => phases.push({ name, began: performance.now(), answers: [], refused: 0 });
  let sending = true;
  begin("0.1.0 alone");
  const senders = Array.from({ length: SENDERS }, async () => {
    // A refused event is sent again, as Stripe would.
    for (let body; sending || body; await sleep(20)) {
      const [phase, began] = [phases.at(-1), performance.now()];
      const stored = (await post(port, (body ??= invoicePaid()))) === 200;
      if (stored) phase.answers.push(performance.now() - began);
      else phase.refused++;
      if (stored) body = undefined;
    }
  });
  await sleep(10_000);
  begin("The new server starts and migrates");
  ({ port } = await serve(database));
  begin("It builds an index");
  await until("the index", async () => (await count("_migrations where slow_part_left")) === 0, 600_000, 20);
  begin("Afterwards");
  await sleep(10_000);
  sending = false;
  await Promise.all(senders);
  const ended = performance.now();

  await until("the runs", async () => (await count("runs where finished_at is null")) === 0);
  const slowestBefore = Math.max(...phases[0].answers);
  printTable(
    ["Upgrade with a million events", "Seconds", "Stored", "Refused", "p99 ms", "Slowest ms", "Against before"],
    phases.map(({ name, began, answers, refused }, index) => [
      name,
      ((phases[index + 1]?.began ?? ended) - began) / 1000,
      answers.length,
      refused,
      percentile(answers, 0.99) ?? 0,
      Math.max(0, ...answers),
      `${(Math.max(0, ...answers) / slowestBefore).toFixed(1)}x`,
    ]),
  );
  const stored = phases.reduce((sum, { answers }) => sum + answers.length, 0);
  const done = (await count("runs where state = 'done'")) - runsBefore;
  console.log(`${stored} events were stored, and ${done} runs done.\n`);
  if (stored !== done) throw new Error("The upgrade lost or doubled a run.");
}
