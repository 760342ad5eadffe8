// What is put through the campaign, and what the campaign must know of each.
import { join } from "node:path";
import { PgBoss } from "pg-boss";
import { COMMAND, node } from "../support/stage.js";

const config = ["--config", join(import.meta.dirname, "inbox.config.js")];

async function command(name, env, ...flags) {
  const { code } = await node([COMMAND, name, ...flags, ...config], env).exited;
  if (code !== 0) throw new Error(`stripe-inbox ${name} failed.`);
}

export const inbox = {
  args: [COMMAND, "serve", ...config],
  prepare: (_, env) => command("migrate", env),
  // Before recovery, a run may wait for what an event that never came would have told.
  unfinished: (recovered) =>
    `select count(*)::int from (select from stripe_inbox.runs where finished_at is null and (${recovered} or waits_for is null) limit 1) one`,
  keepOldWorker: (env) => node([COMMAND, "work", ...config], env),
  recover: (env) => command("recover", env).then(() => command("reconcile", env, "--repair")),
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
  unfinished: () => "select count(*)::int from pgboss.job where name = 'stripe' and state < 'completed'",
  keepOldWorker() {},
  recover() {},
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
      "drop index stripe_inbox.one_run_holds_a_lane;" +
      rewrite("lock_lanes", "r.state = 'running'", "false") +
      rewrite("choose_runs", "other.state = 'running'", "false"),
    breaks: "overlaps",
  },
  "catch-up": {
    sql: rewrite("store_events", "now(), seq from fresh", "now(), seq from fresh where false"),
    breaks: "neverGiven",
  },
  "route-check": {
    sql: ["lock_lanes", "choose_runs"]
      .map((name) => rewrite(name, "';') ^@ any (p_routes)", "';') is not null"))
      .join(""),
    breaks: "misbooked",
  },
  "rename-check": { sql: rewrite("check_rename", "return v_other", "return null"), breaks: "shippedTwice" },
};
