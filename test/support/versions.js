import { lifecycleOf } from "../../src/lifecycle/internals.js";
import { SECRET } from "./events.js";
import { open, openWithStripe } from "./inbox.js";

export const nothing = () => {};
export const kinds = (t) => t.alerts.map(({ kind }) => kind);
export const outcomes = async (t) => (await t.runs()).map(({ handler, state }) => `${handler} ${state}`).sort();
export const replay = (handler) => ({ handler, since: new Date(0), until: new Date(Date.now() + 60_000), redo: [] });
export const cron = (t, timeoutMs) => lifecycleOf(t.inbox).workOnSchedule(timeoutMs);

/** Versions of one application, on one schema and one Stripe account. None works until it is drained. */
export async function versions(...handlerSets) {
  const secret = [SECRET, "whsec_fake"];
  const first = await openWithStripe({ worker: false, secret, handlers: handlerSets[0] }, { readsPerSecond: Infinity });
  const { stripe, schema } = first;
  stripe.afterDelivery = nothing;
  const deploy = async (handlers, options) => {
    const usual = { schema, secret, worker: false, readsPerSecond: Infinity };
    const next = await open({ ...stripe.options, ...usual, handlers, ...options });
    await next.inbox.start();
    return next;
  };
  await first.inbox.start();
  const all = [first];
  for (const handlers of handlerSets.slice(1)) all.push(await deploy(handlers));
  const sendTo = (version, faults) => ((stripe.endpoint = version.inbox), stripe.deliver(faults));
  return {
    all,
    stripe,
    deploy,
    sendTo,
    /** Delivers what is pending to one version, which then works alone. */
    handleIn: async (version) => void [await sendTo(version), await version.inbox.drain()],
    order: (event = "checkout.session.completed") =>
      stripe.create(
        "checkout.session",
        { mode: "payment", status: "complete", payment_status: "paid", amount_total: 4200, currency: "usd" },
        { event },
      ).id,
    drainAll: async () => {
      for (const { inbox } of [...all, ...all]) await inbox.drain();
    },
  };
}

/** Backs up every table of the schema. Resolves to a function that restores them. */
export async function backUp({ sql, schema }) {
  const tables = await sql("select tablename from pg_tables where schemaname = $1", [schema]);
  const each = (statement) => sql(tables.map(({ tablename }) => statement(tablename)).join(";"));
  await each((table) => `create table $s.saved${table} as table $s.${table}`);
  return () =>
    each((table) => `delete from $s.${table}; insert into $s.${table} overriding system value table $s.saved${table}`);
}
