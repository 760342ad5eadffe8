import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { createInbox } from "stripe-inbox";
import { fakeStripe } from "stripe-inbox/testing";
import { startPostgres } from "../../../scripts/postgres.js";
import { logger } from "./clients.js";
import { databases } from "./databases.js";

const read = (file) => readFileSync(file, "utf8");

/** Starts a worker, and another each time that one is killed. Returns a function that ends them. */
function keepWorking(example) {
  const args = ["node_modules/stripe-inbox/dist/cli/main.js", "work", "-c", "test/killed.config.js"];
  let [worker, stopped] = [undefined, false];
  const ended = (async () => {
    while (!stopped) {
      worker = spawn(process.execPath, args, {
        env: { EXAMPLE: JSON.stringify(example) },
        stdio: ["ignore", "ignore", "inherit"],
      });
      const [, signal] = await once(worker, "exit");
      assert.equal(signal, "SIGKILL");
    }
  })();
  return () => {
    stopped = true;
    worker.kill("SIGKILL");
    return ended;
  };
}

for (const name of Object.keys(databases)) {
  await test(`${name}: a kill between each write and its record doubles nothing`, { timeout: 300_000 }, async (t) => {
    const postgres = await startPostgres({ fsync: "off" });
    const folder = mkdtempSync(join(tmpdir(), "other-databases-"));
    const stripe = await fakeStripe({ readsPerSecond: Infinity });
    const options = { ...stripe.options, database: postgres.url, findUser: ["reference"], leaseMs: 1000 };
    const { createHandlers } = await import(`../${name}.js`);
    // This one only receives.
    const inbox = createInbox({ ...options, logger, worker: false, handlers: createHandlers(null) });
    // What the test has opened ends in the opposite order.
    const ends = [
      () => rmSync(folder, { recursive: true }),
      () => postgres.remove(),
      () => stripe.close(),
      () => inbox.stop(),
    ];
    t.after(async () => {
      for (const end of ends.reverse()) await Promise.resolve(end());
    });
    await inbox.start();

    const { address, query } = await databases[name]({ folder, pool: inbox.pool, ends });
    await query(read(`${name}.sql`));
    await query("create table users (id varchar(255) primary key, plan text)");
    await query("insert into users values ('user_1', null)");

    const journal = join(folder, `${name}.writes`);
    writeFileSync(journal, "");
    ends.push(keepWorking({ name, address, options, journal }));

    const plans = [];
    stripe.endpoint = inbox;
    stripe.afterDelivery = async () => {
      const unfinished = `select state, last_error from stripe_inbox.runs where state not in ('done', 'skipped') and type <> 'chore'`;
      for (
        let runs;
        (runs = (await inbox.pool.query(unfinished)).rows).length > 0;
        await sleep(50, null, { signal: t.signal })
      )
        assert.deepEqual(
          runs.filter(({ state }) => state === "dead"),
          [],
        );
      plans.push((await query("select plan from users"))[0].plan);
    };
    await stripe.play("subscription-trial");

    const ledger = await query("select user_id, amount from ledger order by amount");
    assert.deepEqual(
      ledger.map(({ user_id, amount }) => [user_id, Number(amount)]),
      [-1350, 0, 900, 900, 2700].map((amount) => ["user_1", amount]),
    );
    assert.deepEqual([plans[0], plans.at(-1)], ["team", null]);

    // Five rows and two plans, each written again after the kill.
    const writes = read(journal).trim().split("\n");
    assert.equal(new Set(writes).size, 7);
    for (const write of writes) assert.notEqual(writes.indexOf(write), writes.lastIndexOf(write), write);
  });
}
