import type { Library, UsersDatabase } from "./database.js";

/** A statement has its values in braces. */
interface Writer {
  imports?: string[];
  /** The call that writes one statement, as a `transaction` or a `step` of this name. */
  write: (name: string, statement: string, client: string) => string;
}

const RECORD =
  "insert into stripe_purchases (id, user_id, currency, total) " +
  "values ({payment.id}, {userId}, {payment.currency}, {payment.total})";
const TAKE_BACK = "update stripe_purchases set returned = {returned} where id = {payment.id}";
const SAVE =
  "insert into stripe_plans (user_id, plan) values ({userId}, {plan}) " +
  "on conflict (user_id) do update set plan = excluded.plan";
const SAVE_NEWER = "insert into stripe_plans (user_id, plan, sequence) values ({userId}, {plan}, {sequence})";

/** A transaction commits once, and in order. A step can repeat, or finish after a newer one. */
const IN_STEPS: Partial<Record<Library, { record: string; save: string }>> = {
  mysql2: {
    record: `${RECORD} on duplicate key update id = id`,
    save:
      `${SAVE_NEWER} on duplicate key update ` +
      "plan = if({sequence} > sequence, {plan}, plan), sequence = greatest(sequence, {sequence})",
  },
  "better-sqlite3": {
    record: `${RECORD} on conflict (id) do nothing`,
    save:
      `${SAVE_NEWER} on conflict (user_id) do update ` +
      "set plan = excluded.plan, sequence = excluded.sequence where excluded.sequence > sequence",
  },
};

const VALUE = /\{(.+?)\}/g;
const valuesOf = (statement: string): string =>
  `[${Array.from(statement.matchAll(VALUE), ([, value]) => value).join(", ")}]`;
const tagged = (statement: string): string => `\`${statement.replaceAll("{", "${")}\``;
const numbered = (statement: string, count = 0): string => `"${statement.replace(VALUE, () => `$${++count}`)}"`;
const marked = (statement: string): string => `"${statement.replace(VALUE, "?")}"`;
const block = (start: string, ...lines: string[]): string =>
  [`await ${start} => {`, ...lines.map((line) => `  ${line}`), "});"].join("\n      ");

const PLAIN: Writer = {
  write: (name, statement) =>
    block(
      `transaction("${name}", async (db)`,
      `const values = ${valuesOf(statement)};`,
      `await db.query(${numbered(statement)}, values);`,
    ),
};

function via(orm: string, query: (template: string) => string, ...imports: string[]): Writer {
  return {
    imports: [...imports, `import { via${orm} } from "stripe-inbox/${orm.toLowerCase()}";`],
    write: (name, statement, client) =>
      block(`transaction("${name}", via${orm}(${client}), async (tx)`, `await ${query(tagged(statement))};`),
  };
}

function inStep(query: (client: string, text: string) => string): Writer {
  return {
    write: (name, statement, client) =>
      block(
        `step("${name}", async ()`,
        `const values = ${valuesOf(statement)};`,
        `${query(client, marked(statement))};`,
      ),
  };
}

const WRITERS: Record<Library, Writer> = {
  "@prisma/client": via("Prisma", (template) => `tx.$executeRaw${template}`),
  "drizzle-orm": via("Drizzle", (template) => `tx.execute(sql${template})`, 'import { sql } from "drizzle-orm";'),
  kysely: via("Kysely", (template) => `sql${template}.execute(tx)`, 'import { sql } from "kysely";'),
  postgres: via("Postgres", (template) => `tx${template}`),
  mysql2: inStep((client, text) => `await ${client}.execute(${text}, values)`),
  "better-sqlite3": inStep((client, text) => `${client}.prepare(${text}).run(values)`),
};

/** The text of a new config file. `specifier` says how it imports a file of the project. */
export function configFor({ client, isElsewhere }: UsersDatabase, specifier: (file: string) => string): string {
  const { imports = [], write } = client ? WRITERS[client.library] : PLAIN;
  const name = client?.name ?? "";
  const ownImport = client && `import ${client.isDefault ? name : `{ ${name} }`} from "${specifier(client.file)}";`;
  const inSteps = client && IN_STEPS[client.library];
  const means = inSteps ? "step" : "transaction";
  const { record, save } = inSteps ?? { record: RECORD, save: SAVE };
  const database =
    '\n  // DATABASE_URL is your own database. With "", the inbox uses its embedded one, in test mode only.\n' +
    '  database: process.env.STRIPE_INBOX_DATABASE_URL ?? "",';
  const advice =
    means === "step"
      ? "A crash can repeat a step, so each write must be safe to repeat."
      : "A transaction commits once. Put mail and other outside work in a step.";

  return `import { createInbox, onMoneyBack, onPayment, onSubscriber } from "stripe-inbox";
${[...imports, ownImport ?? []]
  .flat()
  .map((line) => `${line}\n`)
  .join("")}
// These handlers only keep the tables stripe_purchases and stripe_plans. Add what a buyer gets, and loses.
// ${advice}
// A handler that throws is tried again. Its key is its stored name.
export default createInbox({${isElsewhere ? database : ""}
  handlers: {
    // Once for each payment: an order, a sign-up or a renewal. Amounts are in the currency's smallest unit.
    purchases: onPayment(async ({ payment, user, ${means} }) => {
      const userId = await user(); // Checkout's client_reference_id. Without one, the run waits, and alerts.
      ${write("record", record, name)}
    }),

    // Once for each refund, lost dispute and credit note, and again if one is reversed. \`returned\` is their sum.
    moneyBack: onMoneyBack(async ({ payment, returned, history, ${means}, skip }) => {
      if (history) return skip("The payment is older than these handlers.");
      ${write("record", TAKE_BACK, name)}
    }),

    // Whenever what a user has changes. With no subscription that gives access, \`items\` is empty.
    // Those who had subscribed before get their row from: npx stripe-inbox backfill subscription --run plans
    plans: onSubscriber(async ({ items, user, ${inSteps ? "sequence, " : ""}${means} }) => {
      const item = items.find(({ metered }) => !metered) ?? items[0];
      const plan = item?.lookupKey ?? item?.price ?? null;
      const userId = await user();
      ${write("save", save, name)}
    }),
  },
});
`;
}
