// Judges from the application's tables, its journal and what happened at Stripe. It reads none of the inbox's tables.
// Only the public view `money` is itself judged.
import { BRANCH } from "./shop.js";

export async function unhandled({ sql }) {
  const handled = await sql("select invoice as id from credits union select payment from orders");
  const ids = new Set(handled.map(({ id }) => id));
  return (id) => !ids.has(id);
}

/** How the rows of a table differ from one for each payment that is owed. */
async function compare({ sql }, table, owed) {
  const given = (await sql(`select payment from ${table}`)).map(({ payment }) => payment);
  const distinct = new Set(given);
  return {
    twice: given.length - distinct.size,
    never: owed.difference(distinct).size,
    unowed: distinct.difference(owed).size,
  };
}

async function checkOrders(database, { owed }) {
  const [orders, vouchers, labels] = await Promise.all(
    ["orders", "vouchers", "labels"].map((table) => compare(database, table, owed.orders)),
  );
  const points = await compare(database, "points", owed.points);
  return {
    orders: owed.orders.size,
    shippedTwice: orders.twice,
    neverShipped: orders.never,
    vouchersWrong: vouchers.twice + vouchers.never,
    labelledTwice: labels.twice,
    neverLabelled: labels.never,
    pointsOwed: owed.points.size,
    pointsWrong: points.twice + points.never,
    historyHandled: points.unowed,
    unpaid: orders.unowed + vouchers.unowed + labels.unowed,
  };
}

/** The books that `onPayment` and `onMoneyBack` have kept, and the view `money`, against the ledger. */
export async function checkBranch({ sql }, { branch }) {
  const books = await sql("select * from books order by n");
  const money = await sql("select * from stripe_inbox.money where account = $1", [BRANCH]);
  const differences = branch.differences(books, money);
  return { booked: books.length, wrongPayments: differences.length, differences };
}

/** A restore forgets which of two twins came first, and an `on` handler's keys are made from its event's id. */
function isTwinAfterRestore(sent, restoredAt) {
  const sides = [sent.filter(({ at }) => at < restoredAt), sent.filter(({ at }) => at >= restoredAt)];
  return sides.every((side) => countOf(side, "key") === 1) && countOf(sent, "event") === 2;
}

const countOf = (lines, field) => new Set(lines.map((line) => line[field])).size;

export async function check(database, traffic, journal, record) {
  const [counted] = await database.sql(`select
    (select count(*) - count(distinct event) from credits)::int
      + (select count(*) - count(distinct invoice) from audits)::int
      + (select count(*) - count(distinct charge) from ledger)::int as doubled,
    (select count(*) from balances back where amount < 0
       and not exists (select from balances where id = back.purchase and n < back.n))::int as "refundedFirst",
    (select count(*) from ledger where as_refund <> (type = 'charge.refunded'))::int as misbooked,
    (select count(distinct event) - count(distinct invoice) from credits)::int as twinned,
    (select count(*) - count(distinct (customer, position)) from credits)::int as overlaps,
    (select count(*) from (select version < lag(version) over (partition by subscription order by n) as back from plans) p
     where back)::int as backwards`);
  const plans = await database.sql("select distinct on (subscription) * from plans order by subscription, n desc");
  const current = plans.filter(({ subscription, version }) => traffic.versions.get(subscription) === version);

  const mails = Map.groupBy(
    journal.filter(({ what }) => what === "mail"),
    ({ id }) => id,
  );
  const underTwoKeys = [...mails.values()].filter((sent) => countOf(sent, "key") > 1);
  const mailsOfTwins = underTwoKeys.filter((sent) => isTwinAfterRestore(sent, record.restoredAt)).length;
  const credited = await database.sql("select distinct invoice from credits");
  const dropped = [...traffic.payments].filter((id) => !traffic.acknowledged.has(id));
  const sums = await database.sql("select member, sum(amount)::int from balances group by 1");
  const balances = new Map(sums.map(({ member, sum }) => [member, sum]));
  const had = new Set(
    (await database.sql("select invoice as id from audits union select charge from ledger")).map(({ id }) => id),
  );
  return {
    ...counted,
    ...(await checkOrders(database, traffic)),
    wrongBalances: [...traffic.members.balances].filter(([member, amount]) => balances.get(member) !== amount).length,
    movements: traffic.members.movements,
    neverGiven: [...traffic.owed.audits, ...traffic.owed.ledger].filter((id) => !had.has(id)).length,
    stale: traffic.versions.size - current.length,
    neverFound: dropped.filter(await unhandled(database)).length,
    dropped: dropped.length,
    mailsLost: credited.filter(({ invoice }) => !mails.has(invoice)).length,
    mailsDoubled: underTwoKeys.length - mailsOfTwins,
    mailsOfTwins,
    mailsRepeated: [...mails.values()].filter((sent) => countOf(sent, "key") < sent.length).length,
  };
}

/**
 * For each handler that died with its process, the seconds until it started again, unless the database was in trouble
 * meanwhile. Once its lease has run out, another process can take its lane and die too. Then the wait counts from that.
 * Nor does time count in which the lease had run out and no process was there to take over.
 */
export function takeovers(journal, { kills, outages, deserted }, leaseMs) {
  const deaths = new Map([...kills, ...journal.filter(({ what }) => what === "exit")].map(({ pid, at }) => [pid, at]));
  const lastDeath = (first, start) =>
    Math.max(first, ...[...deaths.values()].filter((at) => at > first + leaseMs && at < start - 0.9 * leaseMs));
  const waitedMs = (diedAt, start) =>
    deserted
      .filter(({ from, until }) => from > diedAt + leaseMs && until < start)
      .reduce((left, { from, until }) => left - (until - from), start - diedAt);
  const underWay = new Map();
  const found = [];
  for (const { what, id, pid, at } of journal) {
    if (what === "end" && underWay.get(id) === pid) underWay.delete(id);
    if (what !== "start") continue;
    const diedAt = deaths.get(underWay.get(id));
    if (diedAt < at && !outages.some(({ from, until }) => from < at && until > diedAt))
      found.push({ id, diedAt, at, seconds: waitedMs(lastDeath(diedAt, at), at) / 1000 });
    underWay.set(id, pid);
  }
  return found;
}
