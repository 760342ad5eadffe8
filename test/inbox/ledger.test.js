// For many histories: SEEDS=200 npx vitest run --project postgres ledger. SEED=17 repeats one, or starts there.
import { expect, test } from "vitest";
import { onMoneyBack, onPayment } from "../../src/index.js";
import { Random } from "../../src/testing/random.js";
import { bookkeepers, createBooks, findUser } from "../support/books.js";
import { DAY, HOUR, MINUTE, moveClock } from "../support/clock.js";
import { dashboardOf } from "../support/dashboard.js";
import { newId } from "../support/events.js";
import { engine, openWithStripe } from "../support/inbox.js";
import { Ledger } from "../support/ledger.js";
import { cron } from "../support/versions.js";

const ACTS = 60;
const { SEED, SEEDS = SEED ? 1 : engine === "postgres" ? 4 : 2 } = process.env;
const seeds = Array.from({ length: Number(SEEDS) }, (_, n) => Number(SEED ?? 1) + n);

test.each(seeds)("the books and every report agree with the ledger, in random history %i", async (seed) => {
  const random = new Random(seed);
  const pick = (...list) => list[Math.floor(random.next() * list.length)];
  const schema = newId("test");
  const { paid, back } = bookkeepers(`"${schema}".books`);
  const t = await openWithStripe(
    { schema, findUser, worker: false, handlers: { paid: onPayment(paid), back: onMoneyBack(back) } },
    { seed, format: pick("snapshot", "snapshot", "thin", "both"), readsPerSecond: Infinity },
  );
  await t.sql(createBooks("$s.books"));
  await t.inbox.drain();
  await moveClock(MINUTE);

  const neverRaised = pick(0, 0.15, 0.5, 1);
  const ledger = new Ledger(t.stripe, random, {
    users: ["ann", "bob", "cy"],
    raises: () => !random.chance(neverRaised),
    ...(seed % 2 === 0 && { beforeBasil: true }),
  });
  const faults = { reorder: true, duplicate: 0.2, twin: 0.1, drop: 0.3 };
  for (let n = 0; n < ACTS; n++) {
    ledger.act();
    if (random.chance(0.3)) await t.stripe.deliver(faults);
    if (!random.chance(0.1)) continue;
    ledger.pause();
    await moveClock(pick(MINUTE, HOUR, DAY));
    await (random.chance(0.5) ? t.stripe.retry(faults) : cron(t));
  }
  ledger.finish();
  await t.stripe.deliver(faults);

  // What is dropped now never comes.
  const repairs = random.chance(0.5);
  await moveClock(DAY + HOUR);
  await (repairs ? t.inbox.reconcile({ repair: true }) : cron(t));
  await t.inbox.drain();
  const unfinished = () =>
    t.sql(`select handler, object_id, state, blocked_by, last_error from $s.runs
           where state not in ('done', 'skipped') and type <> 'chore'`);
  const asked = (await unfinished()).filter(({ state }) => state === "dead");
  expect(asked.filter(({ last_error }) => !last_error.includes("its money has come again"))).toEqual([]);
  await t.inbox.retry({ dead: true });
  await t.inbox.drain();

  const [books, money] = [await t.sql("select * from $s.books order by n"), await t.sql("select * from $s.money")];
  const differences = ledger.differences(books, money);
  expect({ differences, unfinished: await unfinished() }, JSON.stringify({ neverRaised, repairs })).toEqual({
    differences: [],
    unfinished: [],
  });
  expect(books.length).toBeGreaterThan(5);

  const { ok, totals } = await t.inbox.reconcile();
  const { see, csv } = dashboardOf(t.inbox);
  const cents = (text) => Math.round(100 * text.replace(/[$,]/g, ""));
  async function onPage(path) {
    const [, ...amounts] = /USD (\$\S+)(?: and \S+ not in cash)? (\S+)/.exec(await see(path));
    return { in: cents(amounts[0]), back: cents(amounts[1]) };
  }
  function addUp(rows, cashOf) {
    const sums = { in: 0, back: 0 };
    for (const row of rows)
      if (["refund", "dispute", "credit_note"].includes(row.kind)) sums.back -= cashOf(row);
      else sums.in += cashOf(row);
    return sums;
  }
  const cash = ledger.cash();
  expect({
    ok,
    view: addUp(money, ({ amount }) => Number(amount)),
    reconcile: addUp(totals, (total) => total.cash),
    csv: addUp(await csv(), ({ amount }) => cents(amount)),
    overview: await onPage("/"),
    payments: await onPage("/payments"),
  }).toEqual({ ok: true, view: cash, reconcile: cash, csv: cash, overview: cash, payments: cash });
});
