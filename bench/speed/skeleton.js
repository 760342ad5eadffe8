// The least that a queue and a worker can be. They show how much any change to the inbox's own could gain.
import pg from "pg";

/** Unfinished jobs are in a narrow table, and history is written once. There are no lanes, turns, limits or retries. */
export const NARROW_TABLES = `
create table bodies (id bigint generated always as identity primary key, body text compression lz4);
create table unfinished (id bigint primary key, token uuid, attempts integer not null default 0, lease_until timestamptz);
create index on unfinished (id) where token is null;
create table history (id bigint primary key, attempts integer, finished_at timestamptz);
create table steps (id bigint, name text, primary key (id, name));

create function claim(p_done bigint[], p_count integer, p_after bigint) returns table (id bigint, token uuid, body text)
language plpgsql set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
begin
  with gone as (delete from unfinished u where u.id = any (p_done) returning u.*)
  insert into history select gone.id, attempts, now() from gone;
  return query
  update unfinished u set token = gen_random_uuid(), attempts = attempts + 1, lease_until = now() + interval '15 seconds'
  where u.id = any (array(
    select free.id from unfinished free where free.token is null and free.id > p_after order by 1 limit p_count for update skip locked))
  returning u.id, u.token, (select b.body from bodies b where b.id = u.id);
end $$;

create function finish(p_id bigint, p_token uuid) returns void language plpgsql as $$
begin
  insert into steps select id, 'record' from unfinished where id = p_id and token = p_token for key share;
  if not found then raise 'The job is lost.'; end if;
end $$`;

// A queue's `claim` settles the jobs that are done, and takes the next. `finish` is a transaction's last statement.

export const narrowQueue = (db, count) => ({
  async claim(done) {
    const ids = done.map(({ id }) => id);
    return (await db.query("select * from claim($1, $2, $3)", [ids, count, Math.max(0, ...ids)])).rows;
  },
  finish: ({ id, token }) => `select finish('${id}', '${token}')`,
});

export async function inboxQueue(db, count) {
  const [{ route_keys: routes }] = (await db.query("select route_keys from stripe_inbox._handler_sets")).rows;
  const pools = JSON.stringify([{ free: count, reserved: 0, handlers: { paid: { held: 0 } } }]);
  return {
    async claim(done) {
      const outcomes = done.map(({ id, token }) => ({ id, token, outcome: "done", state: "done", delay_ms: 0 }));
      const { rows } = await db.query(
        "select * from stripe_inbox.settle_and_claim_runs(false, $1, $2, $3, true, $4, $5, 15000, null)",
        [JSON.stringify(outcomes), pools, routes, [done.at(-1)?.queue], [done.at(-1)?.lane]],
      );
      return rows.flatMap(({ run, body }) => (run ? { ...run, body } : []));
    },
    finish: ({ id, token }) => `select stripe_inbox.finish_transaction('${id}', '${token}', 'record', null, null)`,
  };
}

/** Sends what the inbox sends for a transaction, and logs a line. It has no steps, leases, timeouts or checks of its own. */
export async function bareWorker(connectionString, queue, write, onDone) {
  const pool = new pg.Pool({ connectionString, max: 100, pipeline: true });

  async function perform(job) {
    const [event, db] = [JSON.parse(job.body), await pool.connect()];
    db.connection.stream.cork();
    const begun = db.query(
      `begin; set local inbox.token = '${job.token}'; set local idle_in_transaction_session_timeout = 16000; ` +
        "set local statement_timeout = 300000; declare guard cursor with hold for select current_setting('a.b'); show role",
    );
    const written = write(db, event);
    db.connection.stream.uncork();
    await Promise.all([begun, written]);
    await db.query(`set local role 'none'; close guard; ${queue.finish(job)}; commit`);
    db.release();
    console.error(JSON.stringify({ job: job.id, event: event.id }));
    onDone(event);
  }

  for (let jobs = await queue.claim([]); jobs.length > 0; jobs = await queue.claim(jobs))
    await Promise.all(jobs.map(perform));
}
