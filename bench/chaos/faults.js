import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../support/stage.js";
import { VERSION } from "./versions.js";

/** Each deploy replaces one process, so up to three versions run side by side. Half of them are rollbacks. */
const DEPLOYS = ["widened", "first", "declared", "first", "undeclared", "widened"].map((name) => VERSION[name]);

const times = (count, name) => Array.from({ length: count }, () => name);

/** One round. The database is left in peace for a while after the crashes, so that their takeover can be timed. */
export function roundOf(random) {
  const processes = [
    ...times(6, "kill -9"),
    ...times(2, "SIGSTOP past the lease"),
    ...times(2, "SIGSTOP during a read from Stripe"),
    ...times(DEPLOYS.length, "SIGTERM deploy"),
  ];
  const database = [
    ...times(4, "cuts during COMMIT"),
    "PostgreSQL stopped",
    "half-open connections",
    "PgBouncer killed",
  ];
  return [
    "handler exits",
    "handler hangs",
    ...random.shuffle(processes),
    "pages raced by single reads",
    ...times(2, "429 storm"),
    ...random.shuffle(database),
  ];
}

/** Each strikes in the middle of a burst, and resolves when the next may. */
export function faultsOn({ fleet, database, bouncer, network, traffic, api, random, leaseMs, timeoutMs, record }) {
  let deploys = 0;

  async function victim() {
    const draw = random.next();
    await until("a process to be up", () => fleet.able().length > 0);
    return fleet.able()[Math.floor(draw * fleet.able().length)];
  }

  async function freeze() {
    const member = await victim();
    const { child } = member.process;
    member.frozen = child.kill("SIGSTOP");
    void sleep(1.5 * leaseMs + 4000).then(() => (child.kill("SIGCONT"), (member.frozen = false)));
  }

  async function outage(work, lastsMs = 0) {
    const from = Date.now();
    await work();
    record.outages.push({ from, until: Date.now() + lastsMs });
  }

  const restart = (server) =>
    outage(
      () =>
        server
          .crash()
          .then(() => sleep(leaseMs / 5))
          .then(server.start),
      2000,
    );

  return {
    async "kill -9"() {
      const { process } = await victim();
      record.kills.push({ pid: process.child.pid, at: Date.now() });
      await process.kill("SIGKILL");
    },

    "SIGSTOP past the lease": () => fleet.allThawed().then(freeze),

    /** The process wakes up with an answer that others have overtaken meanwhile. */
    async "SIGSTOP during a read from Stripe"() {
      await fleet.allThawed();
      api.slow = true;
      traffic.changeManySubscriptions();
      await sleep(1500);
      await freeze();
      api.slow = false;
      traffic.changeManySubscriptions();
    },

    /** So many that they are read in pages, which are slow. Meanwhile, some change again. */
    async "pages raced by single reads"() {
      for (let n = 0; n < 20; n++) {
        traffic.changeManySubscriptions(n % 10 === 0 ? 200 : 15);
        await sleep(300);
      }
    },

    async "SIGTERM deploy"() {
      await fleet.allUp();
      fleet.version = DEPLOYS[deploys++ % DEPLOYS.length];
      await (await victim()).process.kill("SIGTERM");
      if (deploys > 1) return;
      await sleep(100);
      await fleet.allUp();
      traffic.widened = true;
    },

    "handler exits": () => traffic.poison("exits"),
    "handler hangs": () => traffic.poison("hangs"),

    async "429 storm"() {
      api.storm = true;
      await sleep(0.7 * leaseMs);
      api.storm = false;
    },

    "cuts during COMMIT": () => outage(() => network.cutCommits(20), 2000),
    "half-open connections": () => outage(() => network.silence(2 * timeoutMs), timeoutMs),
    "PostgreSQL stopped": () => restart(database),
    "PgBouncer killed": () => restart(bouncer),
  };
}
