// The money and subscriber checks against examples/rails, which gets its messages from `deliver`.
import { cpSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fakeStripe } from "../../dist/testing/index.js";
import { rubyEnv } from "../../integration/support/ruby.js";
import { freePort, waitForPort } from "../../scripts/postgres.js";
import { Ledger } from "../../test/support/ledger.js";
import { post } from "../support/deliveries.js";
import { Random } from "../support/random.js";
import { printTable } from "../support/report.js";
import { afterwards, COMMAND, node, postgres, program, scratch, staged, until } from "../support/stage.js";
import { Fleet } from "./fleet.js";
import { startRouter } from "./rails-router.js";

const TIMEOUT_MS = 1500;
const BUYERS = Array.from({ length: 30 }, (_, n) => String(n + 1));
const TEAMS = Array.from({ length: 10 }, (_, n) => String(n + 101));
const CONFIG = ["--config", join(import.meta.dirname, "rails.config.js")];

const FINDINGS = {
  lost: "Payments lost",
  doubled: "Payments doubled",
  backwards: "Older state written over newer",
  wrong: "Payments and subscribers wrong at the end",
};

/** Each takes a guard out of the controller. `breaks` is the finding that must then notice. */
const MUTATIONS = {
  "The unique id": { text: / if StripeMessage\.create_or_find_by!.*/, breaks: "doubled" },
  "The sequence guard": { text: / && message\["sequence"\] > user\.stripe_sequence/, breaks: "backwards" },
};

/** Triggers record each write that commits, in the form that the ledger reads. */
const RECORD_WRITES = `
  create table books (n bigint generated always as identity, id text, payment_id text, user_id text,
    cash integer, amount float8, share float8, credits float8);
  create function book() returns trigger language plpgsql as $$ begin
    insert into books (id, payment_id, user_id, cash, amount, share, credits) values (
      case when tg_op = 'INSERT' then new.payment_id else gen_random_uuid()::text end, new.payment_id, new.user_id,
      new.amount, coalesce(old.returned, new.total) - new.returned, new.returned::float8 / greatest(new.total, 1),
      new.credits * (1 - new.returned::float8 / greatest(new.total, 1)));
    return null;
  end $$;
  create trigger book after insert or update on orders for each row execute function book();

  create table plans (n bigint generated always as identity, user_id text, seats integer);
  create function plan() returns trigger language plpgsql as $$ begin
    insert into plans (user_id, seats) values (new.id, new.seats);
    return null;
  end $$;
  create trigger plan after update on users for each row execute function plan()`;

async function startRails({ url }, mutation) {
  const cwd = mkdtempSync(join(scratch, "rails-"));
  cpSync(join(import.meta.dirname, "../../examples/rails"), cwd, { recursive: true });
  if (mutation) {
    const file = join(cwd, "app/controllers/stripe_inbox_controller.rb");
    writeFileSync(file, readFileSync(file, "utf8").replace(mutation.text, ""));
  }
  const env = { ...rubyEnv(), DATABASE_URL: `${url}?pool=16`, LANG: "C.UTF-8" };
  if ((await program("rake", ["db:migrate"], env, cwd).exited).code !== 0) throw new Error("rake db:migrate failed.");
  const port = await freePort();
  const rails = {
    port,
    start() {
      rails.kill = program("puma", ["--threads", "16", "--bind", `tcp://127.0.0.1:${port}`], env, cwd).kill;
      return waitForPort(port);
    },
  };
  await rails.start();
  return rails;
}

/** Subscribers whose seats only rise until they cancel, so that an older state shows without the inbox's `sequence`. */
function teamsAt(stripe, random) {
  const acts = stripe.merchant();
  const price = acts.price();
  const teams = TEAMS.map((user) => ({ user, seats: 1, made: acts.subscribe(user, { price }) }));
  return {
    all: teams,
    grow() {
      for (const team of teams) if (random.chance(0.4)) team.made.change({ quantity: ++team.seats, prorate: false });
    },
    cancelSome() {
      for (const team of teams.slice(0, 3)) Object.assign(team, { seats: 0 }).made.cancel();
    },
  };
}

async function check({ sql }, ledger, teams) {
  const ofBuyers = (rows) => rows.filter(({ user_id }) => !TEAMS.includes(user_id));
  const books = await sql("select * from books order by n");
  const money = await sql("select * from stripe_inbox.money");
  // The controller rounds credits to a whole number.
  const differences = ledger.differences(ofBuyers(books), ofBuyers(money), { creditsWithin: 0.6 });
  const orders = books.filter(({ id, payment_id }) => id === payment_id).map(({ id }) => id);
  const plans = await sql("select * from plans order by n");
  let [backwards, lost] = [0, differences.filter((text) => text.includes("or never")).length];
  for (const { user, seats, made } of teams.all) {
    const written = plans.filter(({ user_id }) => user_id === user).map((plan) => plan.seats);
    backwards += written.filter((now, n) => n > 0 && (now || Infinity) < (written[n - 1] || Infinity)).length;
    if (written.at(-1) !== seats) differences.push(`User ${user} has ${written.at(-1)} seats, and not ${seats}.`);
    if (!orders.includes(made.first.id)) lost++;
  }
  for (const run of await sql("select * from stripe_inbox.runs where state = 'dead'"))
    differences.push(`${run.handler} on ${run.object_id} is dead: ${run.last_error}`);
  return {
    findings: { lost, doubled: orders.length - new Set(orders).size, backwards, wrong: differences.length },
    differences,
    work: {
      Payments: new Set(orders).size,
      "Changes of a share": books.length - orders.length,
      "Changes of a plan": plans.length,
    },
  };
}

async function campaign({ rounds, seed, mutation }) {
  const database = await postgres();
  const stripe = await fakeStripe({ seed, readsPerSecond: Infinity });
  afterwards(() => stripe.close());
  const rails = await startRails(database, mutation);
  await database.sql("insert into users (id) select unnest($1::bigint[])", [[...BUYERS, ...TEAMS]]);
  await database.sql(RECORD_WRITES);
  const random = new Random(`rails ${seed}`);
  const router = await startRouter(rails.port, new Random(`router ${seed}`), TEAMS);

  const SHOP = JSON.stringify({ url: router.url, timeoutMs: TIMEOUT_MS, stripeConfig: stripe.options.stripeConfig });
  const env = { DATABASE_URL: database.url, SHOP };
  const fleet = new Fleet();
  await fleet.start([COMMAND, "serve", ...CONFIG], [database.url], () => env);

  const ledger = new Ledger(stripe, random, { users: BUYERS });
  const teams = teamsAt(stripe, random);
  const events = { "Events dropped": 0, "Events duplicated": 0, "Events out of order": 0 };
  const refused = [];
  async function send() {
    const raised = stripe.pending.splice(0);
    const kept = raised.filter(() => !random.chance(0.02));
    const twice = kept.filter(() => random.chance(0.1));
    const shuffled = random.shuffle([...kept, ...twice]);
    events["Events dropped"] += raised.length - kept.length;
    events["Events duplicated"] += twice.length;
    events["Events out of order"] += shuffled.filter(
      (one, n) => raised.indexOf(one) < raised.indexOf(shuffled[n - 1]),
    ).length;
    for (const event of [...refused.splice(0), ...shuffled])
      if ((await post(fleet.members[0].port, JSON.stringify(event))) !== 200) refused.push(event);
  }
  async function trade() {
    for (let n = 0; n < 4; n++) ledger.act();
    ledger.pause();
    teams.grow();
    await send();
    await sleep(300);
  }
  async function tradeUntil(what, condition) {
    await until(what, async () => (await trade(), condition()), 120_000, 0);
  }
  /** Trades until `count` more requests have met this fate. */
  function tradeFor(fate, count) {
    const enough = router.counts[fate] + count;
    return tradeUntil(fate, () => router.counts[fate] >= enough);
  }
  /** Does `work` while a request is inside its transaction, waiting to write. */
  async function inTransaction(work) {
    const lock = await database.connect();
    try {
      await lock.query("begin; lock table orders in exclusive mode");
      const waiting = "select from pg_locks where relation = 'orders'::regclass and not granted";
      await tradeUntil("a request to wait", async () => (await database.sql(waiting)).length > 0);
      await work();
    } finally {
      await lock.query("commit");
      lock.release();
    }
  }

  const kills = { "SIGKILL of the inbox, during a request": 0, "SIGKILL of Rails, during a transaction": 0 };
  const faults = [
    () =>
      inTransaction(async () => {
        await fleet.whileDown(trade);
        kills["SIGKILL of the inbox, during a request"]++;
      }),
    async () => {
      await inTransaction(rails.kill);
      kills["SIGKILL of Rails, during a transaction"]++;
      await tradeFor("Requests that found Rails down", 5);
      await rails.start();
    },
    () => inTransaction(() => tradeFor("Requests that the inbox gave up on", 2)),
    () => router.during("slow", () => tradeFor("Slow requests", 15)),
    () => router.during("late", () => tradeFor("Subscriber messages that came after a newer one", 3)),
  ];
  for (let round = 0; round < rounds; round++) for (const fault of random.shuffle(faults)) await fault();

  ledger.finish();
  teams.cancelSome();
  await until("every delivery to get a 2xx", async () => (await send(), refused.length === 0));
  // What was dropped is found as it would be within a day.
  await node([COMMAND, "reconcile", "--repair", ...CONFIG], env).exited;
  // A person says yes to each payment that had gone back in full before it was sent.
  const asked = "select id from stripe_inbox.runs where state = 'dead' and last_error like '%before it was sent%'";
  const unfinished = "select from stripe_inbox.runs where finished_at is null and state <> 'dead' limit 1";
  async function hasEnded() {
    const isIdle = (await database.sql(unfinished)).length === 0;
    const questions = await database.sql(asked);
    for (const { id } of questions) await node([COMMAND, "retry", id, ...CONFIG], env).exited;
    return isIdle && questions.length === 0;
  }
  await until("the work to end", hasEnded, 300_000, 500);
  await router.idle();

  const found = await check(database, ledger, teams);
  return { ...found, occurred: { ...found.work, ...kills, ...router.counts, ...events } };
}

export async function railsCampaign({ short, seed }) {
  const { findings, differences, occurred } = await staged(() => campaign({ rounds: short ? 1 : 4, seed }));
  printTable(["Against Rails", "Count"], Object.entries(occurred));
  printTable(
    ["Must be zero", "Found"],
    Object.entries(FINDINGS).map(([key, label]) => [label, findings[key]]),
  );
  for (const difference of differences.slice(0, 20)) console.log(difference);
  return Object.values(findings).every((count) => count === 0) && Object.values(occurred).every((count) => count > 0);
}

export async function railsMutations({ seed }) {
  const rows = [];
  for (const [name, mutation] of Object.entries(MUTATIONS)) {
    const { findings } = await staged(() => campaign({ rounds: 1, seed, mutation }));
    rows.push([name, FINDINGS[mutation.breaks], findings[mutation.breaks]]);
  }
  printTable(["Taken out of the controller", "The checker must find", "Found"], rows);
  return rows.every((row) => row[2] > 0);
}
