import type { Database } from "../db/database.js";
import type { HeldRun } from "../queue/run.js";
import { storable } from "../util/text.js";

/** A finished step is recorded under its name within the run, or under the hash of its once key. */
export type StepKey = { name: string; once: null } | { name: null; once: string };

/** What is kept of a finished step. */
export type StepRecord = StepKey & { code: string };

export const STEP_FUNCTIONS = `
-- The fence. Until the transaction ends, nobody can settle or rescue the run, though its lease can be renewed.
create or replace function stripe_inbox.hold_run(p_run bigint, p_token uuid)
returns void language plpgsql set enable_seqscan = off as $$
begin
  perform from stripe_inbox._queue where id = p_run and token = p_token for key share;
  if not found then raise 'This attempt no longer holds its run.' using errcode = 'SI001'; end if;
end $$;

-- Records that a step is finished: under its name or, with p_once, under that key.
create or replace function stripe_inbox.finish_step(
  p_run bigint, p_token uuid, p_name text, p_once uuid, p_result text, p_code text default null)
returns void language plpgsql as $$
begin
  perform stripe_inbox.hold_run(p_run, p_token);
  if p_once is null then
    insert into stripe_inbox._steps (run_id, name, result, code) values (p_run, p_name, p_result, p_code);
  else
    update stripe_inbox._once set finished_at = now(), result = p_result, code = p_code where key = p_once;
  end if;
end $$;

-- The same as the last statement of a user's transaction, which must be the one that the inbox began.
-- It is on the path of most runs, so it does the usual case itself, in one statement.
create or replace function stripe_inbox.finish_transaction(
  p_run bigint, p_token uuid, p_name text, p_once uuid, p_result text, p_code text default null)
returns void language plpgsql set enable_seqscan = off as $$
begin
  if current_setting('inbox.token', true) is distinct from p_token::text then
    raise 'The transaction was ended early.';
  end if;
  if p_once is null then
    insert into stripe_inbox._steps (run_id, name, result, code)
    select id, p_name, p_result, p_code from stripe_inbox._queue where id = p_run and token = p_token for key share;
    if found then return; end if;
  end if;
  perform stripe_inbox.finish_step(p_run, p_token, p_name, p_once, p_result, p_code);
end $$;

-- Stores a run's user, unless it has one. The same statement must pass the fence.
create or replace function stripe_inbox.keep_user(p_run bigint, p_user text) returns void language plpgsql strict as $$
begin
  insert into stripe_inbox._run_users (run_id, user_id) values (p_run, p_user) on conflict do nothing;
end $$;

-- Reserves a once key for an attempt, unless it is finished or another attempt that still runs has it.
create or replace function stripe_inbox.reserve_once(p_run bigint, p_token uuid, p_key uuid, p_name text default null)
returns table (status text, result text, times_redone integer) language plpgsql as $$
declare
  v_once stripe_inbox._once;
begin
  perform stripe_inbox.hold_run(p_run, p_token);
  insert into stripe_inbox._once (key) values (p_key) on conflict do nothing;
  select * into v_once from stripe_inbox._once where key = p_key for update;

  if v_once.finished_at is not null then
    return query select 'finished', v_once.result, v_once.redone;
  elsif exists (
    select from stripe_inbox._queue where id = v_once.run_id and token = v_once.token and token <> p_token) then
    return query select 'busy', null, v_once.redone;
  else
    update stripe_inbox._once
    set run_id = p_run, token = p_token, name = p_name, owner = (
      select stripe_inbox.erasure_key(
        livemode, coalesce(customer_id, (select email from stripe_inbox._events where seq = event_seq), object_id))
      from stripe_inbox._queue where id = p_run)
    where key = p_key;
    return query select 'reserved', null, v_once.redone;
  end if;
end $$;
`;

export function reserveOnce(db: Database, run: HeldRun, key: string, name: string) {
  return db.one<{ status: "reserved" | "busy" | "finished"; result: string | null; redone: number }>(
    "select status, result, times_redone as redone from stripe_inbox.reserve_once($1, $2, $3, $4)",
    [run.id, run.token, key, storable(name)],
  );
}

/** It can be called again when the answer was lost. */
export async function finishStep(db: Database, run: HeldRun, step: StepRecord, result: string | null): Promise<void> {
  await db.query(
    `select stripe_inbox.finish_step($1, $2, $3, $4, $5, $6), stripe_inbox.keep_user($1, $7)
     where not exists (select from stripe_inbox._steps where run_id = $1 and name = $3)`,
    [run.id, run.token, step.name, step.once, result, step.code, run.userId],
  );
}

/** Records that an optional step has failed, as a step with no result. It too can be called again. */
export async function finishFailedStep(db: Database, run: HeldRun, step: StepRecord, error: string): Promise<void> {
  await db.query(
    `insert into stripe_inbox._steps (run_id, name, code, error)
     select $1, $3, $4, $5 from stripe_inbox.hold_run($1, $2)
     on conflict do nothing`,
    [run.id, run.token, step.name, step.code, error],
  );
}

/** If the attempt is cut short from here on, its run asks and does not try again what has failed. */
export async function noteCaught(db: Database, run: HeldRun): Promise<void> {
  await db.query(
    `insert into stripe_inbox._progress (run_id, question) select $1, 'error_caught' from stripe_inbox.hold_run($1, $2)
     on conflict (run_id) do update set question = excluded.question`,
    [run.id, run.token],
  );
}

/** Like `assertHeld`, and stores the run's user if it has one. */
export async function keepUser(db: Database, run: HeldRun): Promise<void> {
  await db.query("select stripe_inbox.hold_run($1, $2), stripe_inbox.keep_user($1, $3)", [
    run.id,
    run.token,
    run.userId,
  ]);
}

export async function assertHeld(db: Database, run: HeldRun): Promise<void> {
  await db.query("select stripe_inbox.hold_run($1, $2)", [run.id, run.token]);
}
