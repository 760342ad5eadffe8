// What is put through the campaign, and what the campaign must know of each.
import { join } from "node:path";
import { PgBoss } from "pg-boss";
import { COMMAND, node, until } from "../support/stage.js";

const config = ["--config", join(import.meta.dirname, "inbox.config.js")];

async function command(name, env) {
  const { code } = await node([COMMAND, name, ...config], env).exited;
  if (code !== 0) throw new Error(`stripe-inbox ${name} failed.`);
}

export const inbox = {
  args: [COMMAND, "serve", ...config],
  prepare: (_, env) => command("migrate", env),
  asksQuestions: true,
  // Before recovery, a run may wait for what an event that never came would have told.
  unfinished: (recovered) => `
    select count(*)::int from (
      select from stripe_inbox.runs
      where (finished_at is null and (${recovered} or waits_for is null)) or (state = 'dead' and handler <> 'poison')
      limit 1) one`,
  async hasFewerCredits({ sql }, count) {
    const waiting = "select from stripe_inbox.runs where state = 'pending' and handler = 'credits' offset $1 limit 1";
    return (await sql(waiting, [count])).length === 0;
  },
  stored: async ({ sql }) => (await sql("select count(*)::int from stripe_inbox.events"))[0].count,
  /** Starts a worker, and waits until catch-up has given its `labels` these orders. A mutation may prevent that. */
  async startOldWorker({ sql }, env, orders) {
    const worker = node([COMMAND, "work", ...config], env);
    const given = () =>
      sql("select distinct object_id from stripe_inbox.runs where handler = 'labels' and object_id = any ($1)", [
        orders,
      ]);
    await until("catch-up", async () => (await given()).length === orders.length, 60_000, 500).catch(() => {});
    return worker;
  },
  async recover(env) {
    await command("recover", env);
    // It exits with 1 while a question is open, so its output tells whether it has worked.
    const { output } = await node([COMMAND, "reconcile", "--repair", "--json", ...config], env).exited;
    if (!output.includes('"totals"')) throw new Error("stripe-inbox reconcile failed.");
  },
  visiblyStuck: (_, journal) =>
    journal
      .filter(({ kind, handler }) => kind === "run_dead" && handler === "poison")
      .reduce((sum, { count }) => sum + count, 0),
};

export const recipe = {
  args: [join(import.meta.dirname, "recipe.js")],
  async prepare({ sql, url }) {
    await sql("create table seen (id text primary key)");
    await (await new PgBoss(url).start()).stop();
  },
  stored: async ({ sql }) => (await sql("select count(*)::int from seen"))[0].count,
  unfinished: () => "select count(*)::int from pgboss.job where name = 'stripe' and state < 'completed'",
  visiblyStuck: async ({ sql }) =>
    (await sql("select from pgboss.job where state = 'failed' and data ->> 'type' = 'customer.created'")).length,
};

const rewrite = (name, from, to) => `
  do $$ declare source text := pg_get_functiondef('stripe_inbox.${name}'::regproc); begin
    assert strpos(source, $from$${from}$from$) > 0, '${name} no longer has the text to take out';
    execute replace(source, $from$${from}$from$, $to$${to}$to$);
  end $$;`;

/** Each takes a mechanism out of the inbox's schema. `breaks` is the finding that must then notice. */
export const MUTATIONS = {
  fencing: { sql: rewrite("hold_run", "if not found", "if false"), breaks: "backwards" },
  "step-record": {
    sql: ["finish_step", "finish_transaction"].map((name) => rewrite(name, "if p_once is null", "if false")).join(""),
    breaks: "doubled",
  },
  "lane-guard": {
    sql:
      "alter table stripe_inbox._held drop constraint _held_pkey; create index on stripe_inbox._held (lane);" +
      rewrite("lock_lanes", "h.lane = hop.lane", "false") +
      rewrite("choose_runs", "h.lane = locked.lane", "false") +
      rewrite("choose_runs", "q.lane = locked.lane", "q.lane = locked.lane and q.token is null") +
      rewrite("settle_runs", "_held where lane = any", "_held where run_id in (select id from ended) and lane = any"),
    breaks: "overlaps",
  },
  "catch-up": {
    sql: rewrite("store_events", "now(), seq from fresh", "now(), seq from fresh where false"),
    breaks: "neverGiven",
  },
  "route-check": {
    sql: ["lock_lanes", "choose_runs"]
      .map((name) => rewrite(name, "q.topic ^@ any (p_routes)", "q.topic is not null"))
      .join(""),
    breaks: "needless",
  },
  formerly: { sql: rewrite("names_of", "handler <> former", "false"), breaks: "needless" },
  "rename-guard": { sql: rewrite("were_together", "select exists", "select true or exists"), breaks: "labelledTwice" },
  "first-sight": { sql: rewrite("standing_of_payment", "else 'unsure'", "else 'history'"), breaks: "pointsWrong" },
};
