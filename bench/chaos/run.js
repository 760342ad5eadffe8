// npm run chaos -- [inbox] [recipe] [mutations] [abuse] [rails] [rails-mutations] [--seed 1] [--short | --million]
import { parseArgs } from "node:util";
import { median, printMachine, printTable, round } from "../support/report.js";
import { main, staged } from "../support/stage.js";
import { abuse } from "./abuse.js";
import { campaign } from "./campaign.js";
import { railsCampaign, railsMutations } from "./rails.js";
import { inbox, MUTATIONS, recipe } from "./subjects.js";

const PARTS = ["inbox", "recipe", "mutations", "abuse", "rails", "rails-mutations"];
const FULL = { events: 100_000, rounds: 3, leaseMs: 15_000 };
const MILLION = { ...FULL, cards: 900_000 };
const SHORT = { events: 4000, rounds: 1, leaseMs: 2000 };
const TAKEOVER_SECONDS = 20;

/** Each of these must be zero for the inbox. */
const FINDINGS = {
  lost: "1. Payments lost after a 2xx",
  silent: "2. Failing events that nobody could see",
  neverGiven: "Deploys: events that a handler should have had, and did not",
  misbooked: "Deploys: refunds that old code booked as payments",
  shippedTwice: "Declared rename: orders shipped twice",
  neverShipped: "Declared rename: orders never shipped",
  vouchersWrong: "Declared rename of `on` to a payment handler: vouchers missing or doubled",
  needless: "Dead runs that should have needed no person",
  unpaid: "Orders handled, though not paid",
  labelledTwice: "Undeclared rename: labels printed twice",
  neverLabelled: "Undeclared rename: labels never printed",
  pointsWrong: "Restore: points missing or doubled",
  historyHandled: "Restore: points given for payments from before the handler",
  twinned: "3. Credits doubled by a twin",
  doubled: "3. Other writes doubled, by a retry or a twin",
  mailsLost: "3. Mails not sent",
  mailsDoubled: "3. Mails sent under two keys",
  overlaps: "4. Overlaps committed for one customer",
  backwards: "5. Subscriptions set back in time",
  stale: "5. Subscriptions stale at the end",
  neverFound: "6. Dropped payments never found",
  wrongBalances: "7. Members whose balance ends wrong",
  refundedFirst: "7. Refunds and disputes booked before their purchase",
  wrongPayments: "7. Payments whose amounts, share, credits or `money` rows differ from the ledger",
};

/** The recipe has no handlers for members and no renames, and is spared the restore. */
const NOT_IN_RECIPE = /^(7\.|Declared|Undeclared|Restore|Dead runs)/;

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { seed: { type: "string", default: "1" }, short: { type: "boolean" }, million: { type: "boolean" } },
});
const parts = positionals.length > 0 ? positionals : PARTS;
const size = { ...(values.short ? SHORT : values.million ? MILLION : FULL), seed: values.seed };

async function explainSlowTakeovers({ takeovers, timelineOf }) {
  for (const slow of takeovers.filter(({ diedAt, at }) => at - diedAt > 1000 * TAKEOVER_SECONDS))
    console.log(
      `${slow.id} started again ${round((slow.at - slow.diedAt) / 1000)} s after its process died:\n${await timelineOf(slow)}\n`,
    );
}

async function compare() {
  const results = {};
  for (const [name, subject] of Object.entries({ inbox, recipe }).filter(([name]) => parts.includes(name))) {
    console.log(
      `The ${name}: ${round(size.events + (size.cards ?? 0))} events, seed ${size.seed}, a lease of ${size.leaseMs} ms.`,
    );
    results[name] = await staged(async () => {
      const found = await campaign(subject, size);
      if (subject === inbox) await explainSlowTakeovers(found);
      return found;
    });
  }
  const columns = Object.values(results);
  if (columns.length === 0) return true;

  const faults = Map.groupBy(columns[0].schedule, (fault) => fault);
  console.log(`Faults: ${[...faults].map(([fault, all]) => `${fault} (${all.length})`).join(", ")}.\n`);
  const rows = {
    ...FINDINGS,
    mailsRepeated: "Mails repeated under one key",
    mailsOfTwins: "Restore: mails sent again under a twin's key",
    orders: "Paid orders",
    askedOfRenames: "Undeclared rename: questions",
    retriedOfRenames: "Undeclared rename: of those, answered with a retry",
    pointsOwed: "Restore: payments since the deploy",
    askedOfStart: "Restore: questions",
    dropped: "Payments dropped on the way",
    movements: "Payments, refunds and disputes of members",
    booked: "7. Runs of `onPayment` and `onMoneyBack`",
    stored: "Events stored",
    deliveries: "Requests",
    cuts: "Connections cut",
    pages: "Pages of subscriptions read",
  };
  printTable(
    ["Promise", ...Object.keys(results)],
    Object.entries(rows).map(([key, label]) => [
      label,
      ...columns.map((found) => (found === results.recipe && NOT_IN_RECIPE.test(label) ? "-" : found[key])),
    ]),
  );
  if (!results.inbox) return true;

  for (const { handler, object_id, last_error } of results.inbox.needlessRuns.slice(0, 20))
    console.log(`${handler} on ${object_id} was dead: ${last_error}`);
  for (const difference of results.inbox.differences.slice(0, 20)) console.log(difference);
  const takeovers = results.inbox.takeovers.map(({ seconds }) => seconds);
  const slowest = Math.max(0, ...takeovers);
  console.log(
    `${takeovers.length} crashed handlers started again after ${round(median(takeovers) ?? 0)} s in the median, and ${round(slowest)} s at most.\n`,
  );
  // With no question of a kind, the campaign has not reached what it is meant to test.
  const asked = results.inbox.askedOfRenames > 0 && results.inbox.askedOfStart > 0;
  return asked && Object.keys(FINDINGS).every((key) => results.inbox[key] === 0) && slowest <= TAKEOVER_SECONDS;
}

async function mutate() {
  const rows = [];
  for (const [name, mutation] of Object.entries(MUTATIONS)) {
    const found = await staged(() => campaign(inbox, { ...SHORT, seed: size.seed, mutation }));
    rows.push([name, FINDINGS[mutation.breaks], found[mutation.breaks]]);
  }
  printTable(["Taken out", "The checker must find", "Found"], rows);
  return rows.every((row) => row[2] > 0);
}

await main(async () => {
  if (!parts.every((part) => PARTS.includes(part))) throw new Error(`Choose from: ${PARTS.join(", ")}.`);
  if (values.million && parts.join() !== "inbox") throw new Error("--million is for the part inbox alone.");
  printMachine();
  const passed = [
    await compare(),
    !parts.includes("mutations") || (await mutate()),
    !parts.includes("abuse") || (await staged(() => abuse(values.short))),
    !parts.includes("rails") || (await railsCampaign(values)),
    !parts.includes("rails-mutations") || (await railsMutations(values)),
  ].every(Boolean);
  console.log(passed ? "Passed." : "FAILED.");
  return passed;
});
