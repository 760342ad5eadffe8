// The application under test. The inbox and the recipe run this same code.
import { appendFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { createBooks } from "../../test/support/books.js";

export const RETRY_DELAY_MS = 1000;
export const POISON_ATTEMPTS = 3;
/** The connected account whose payments `onPayment` and `onMoneyBack` take, and no other handler. */
export const BRANCH = "acct_branch";

/** They have no constraints, so that whatever goes wrong leaves a row to count. */
export const createTables = `
  create table credits (invoice text, event text, customer text, position integer);
  create index on credits (customer, position);
  create table audits (invoice text);
  create table ledger (charge text, type text, as_refund boolean);
  create table balances (n bigint generated always as identity, id text, purchase text, member text, amount integer);
  ${createBooks("books")};
  create table orders (payment text);
  create table vouchers (payment text);
  create table labels (payment text);
  create table points (payment text);
  create table plans (n bigint generated always as identity, subscription text, version integer)`;

/** The world outside the database: a file that every process appends to. */
export function note(what, fields) {
  appendFileSync(process.env.JOURNAL, `${JSON.stringify({ what, pid: process.pid, at: Date.now(), ...fields })}\n`);
}

/** It reads and then writes, so two at once for one customer take the same position. */
export async function credit(db, event, attempt) {
  const { id, customer, metadata } = event.data.object;
  const { rows } = await db.query("select coalesce(max(position), 0) as last from credits where customer = $1", [
    customer,
  ]);
  await db.query("insert into credits values ($1, $2, $3, $4)", [id, event.id, customer, rows[0].last + 1]);
  if (attempt === 1 && metadata.fails === "before the commit") throw new Error(metadata.fails);
}

/** The mail service drops a repeat that has the same key. */
export function mail(event, key) {
  note("mail", { id: event.data.object.id, event: event.id, key });
}

export function failAfterwards({ metadata }, attempt) {
  if (attempt === 1 && metadata.fails === "after the commit") throw new Error(metadata.fails);
}

export const audit = (db, { id }) => db.query("insert into audits values ($1)", [id]);

export const book = (db, { type, data }, asRefund) =>
  db.query("insert into ledger values ($1, $2, $3)", [data.object.id, type, asRefund]);

export const move = (db, id, purchase, member, amount) =>
  db.query("insert into balances (id, purchase, member, amount) values ($1, $2, $3, $4)", [
    id,
    purchase,
    member,
    amount,
  ]);

export const give = (db, table, payment) => db.query(`insert into ${table} values ($1)`, [payment.id]);

export const savePlan = (db, { id, metadata }) =>
  db.query("insert into plans (subscription, version) values ($1, $2)", [id, metadata.version]);

export async function poison({ metadata }) {
  if (!metadata.poison) return;
  if (metadata.poison === "hangs") await sleep(3600_000, undefined, { ref: false });
  note("exit");
  process.exit(1);
}
