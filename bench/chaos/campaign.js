import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fakeStripe } from "../../dist/testing/index.js";
import { startPgBouncer } from "../../scripts/postgres.js";
import { Random } from "../support/random.js";
import { afterwards, postgres, scratch, until } from "../support/stage.js";
import { check, checkBranch, takeovers, unhandled } from "./checker.js";
import { faultsOn, roundOf } from "./faults.js";
import { Fleet } from "./fleet.js";
import { startNetwork } from "./network.js";
import { Operator } from "./operator.js";
import { restoreToBeforeDeploy } from "./restore.js";
import { createTables } from "./shop.js";
import { timelineOf } from "./timeline.js";
import { Traffic } from "./traffic.js";
import { VERSION } from "./versions.js";

function step(what) {
  if (process.env.BENCH_LOG) console.error(new Date().toISOString(), what);
}

/** Puts a subject through the seed's events and faults, and resolves to what the checker found. */
export async function campaign(subject, { events, cards = 0, rounds, seed, leaseMs, mutation }) {
  const database = await postgres();
  const network = await startNetwork(database.port);
  const bouncer = await startPgBouncer(network.url, 20);
  afterwards(bouncer.remove);

  const stripe = await fakeStripe({ seed, readsPerSecond: 100 });
  afterwards(() => stripe.close());
  const api = { storm: false, slow: false, slowness: new Random(`api ${seed}`) };
  // Slow answers, so that a read can be overtaken by a newer one.
  stripe.intercept = ({ path }) =>
    api.storm
      ? { status: 429 }
      : path.startsWith("/v1/subscriptions?")
        ? !path.includes("customer=") && { delayMs: 1500 * api.slowness.next() }
        : path.includes("/subscriptions/") && { delayMs: api.slow ? 2000 : 300 * api.slowness.next() };

  const fleet = new Fleet();
  const timeoutMs = Math.max(2 * leaseMs, 5000);
  const journalFile = join(scratch, `journal-${database.port}`);
  const envOf = (url, version = fleet.version) => ({
    DATABASE_URL: url,
    JOURNAL: journalFile,
    SHOP: JSON.stringify({ leaseMs, timeoutMs, stripeConfig: stripe.options.stripeConfig, version }),
  });
  await database.sql(createTables);
  await subject.prepare(database, envOf(database.url));
  if (mutation) await database.sql(mutation.sql);
  await fleet.start(subject.args, [database.url, network.url, bouncer.url], envOf);

  const random = new Random(`faults ${seed}`);
  const traffic = new Traffic(stripe, fleet, new Random(`traffic ${seed}`));
  const record = { kills: [], outages: [], faults: [], deserted: fleet.deserted };
  const operator = subject.asksQuestions ? new Operator(database) : undefined;
  const faults = faultsOn({ fleet, database, bouncer, network, traffic, api, random, leaseMs, timeoutMs, record });
  const schedule = Array.from({ length: rounds }, () => roundOf(random)).flat();
  for (const [index, fault] of schedule.entries()) {
    const shareOf = (all) =>
      Math.floor((all * (index + 1)) / schedule.length) - Math.floor((all * index) / schedule.length);
    // Or most of the cards would be handled after the last fault.
    if (cards > 0) await until("the backlog", () => subject.hasFewerCredits(database, shareOf(cards)), 1800_000, 1000);
    await traffic.burst(shareOf(events), shareOf(cards));
    step(fault);
    await faults[fault]();
    record.faults.push({ what: fault, at: Date.now() });
    await sleep(leaseMs / 10);
    await operator?.answer();
  }
  step("the last deploy");
  await traffic.allAnswered();

  // Declared names must now finish what waits under their former ones. The undeclared rename keeps an old worker.
  await fleet.allThawed();
  network.cutCommits(0);
  await fleet.deploy(VERSION.undeclared);
  const orders = traffic.orders(20);
  await traffic.allAnswered();
  const oldWorker = await subject.startOldWorker?.(database, envOf(database.url, VERSION.declared), orders);
  const settle = (recovered = false) =>
    until(
      "the work to end",
      async () => {
        await operator?.answer();
        return (await database.sql(subject.unfinished(recovered)))[0].count === 0;
      },
      1800_000,
      leaseMs / 3,
    );
  await settle();

  // Counted before recovery, which would hide such a loss.
  const acknowledged = [...traffic.payments].filter((id) => traffic.acknowledged.has(id));
  const lost = acknowledged.filter(await unhandled(database)).length;

  if (operator) {
    await oldWorker.kill("SIGTERM");
    step("a restore");
    await restoreToBeforeDeploy({ database, fleet, traffic, operator, record, settle, events: events / 40 });
    step("recovery");
    await subject.recover(envOf(database.url));
  }
  await settle(true);
  await sleep(1.5 * leaseMs); // An alert that a dead process had taken comes back within this time.
  await fleet.allUp();
  await fleet.stop("SIGTERM");

  const journal = readFileSync(journalFile, "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  return {
    ...(await check(database, traffic, journal, record)),
    ...(operator && (await checkBranch(database, traffic))),
    lost,
    needless: operator?.needless.length,
    needlessRuns: operator?.needless,
    askedOfRenames: operator?.asked.rename,
    retriedOfRenames: operator?.asked.retried,
    askedOfStart: operator?.asked.start,
    silent: Math.max(0, traffic.poisoned - (await subject.visiblyStuck(database, journal))),
    takeovers: takeovers(journal, record, leaseMs),
    timelineOf: (takeover) => timelineOf(takeover, database, journal, record),
    deliveries: traffic.deliveries,
    stored: await subject.stored(database),
    cuts: network.cuts(),
    pages: stripe.requests.filter(({ path }) => /^\/v1\/subscriptions\?(?!.*customer=)/.test(path)).length,
    schedule,
  };
}
