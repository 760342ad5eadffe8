import type { Database } from "../db/database.js";
import type { ClaimedRun, Question, RunState, RunType, SkippedBy } from "../queue/run.js";
import type { Route } from "../routing/routes.js";

/** A route that this code lacks, and that may be our handler's in other code. Times are in Unix seconds. */
export interface Rival extends Route {
  firstSeen: number;
  absentSince: number | null;
  /** Events from before this may have been pruned. */
  prunedThrough: number | null;
}

/** The routes of our handler's other names, and of any handler that was never deployed beside it on these topics. */
export function findRivals(db: Database, handler: string, topics: string[], ourKeys: string[]): Promise<Rival[]> {
  return db.query<Rival>(
    `select handler, topic, floor(extract(epoch from first_seen_at))::float8 as "firstSeen",
       extract(epoch from absent_since)::float8 as "absentSince",
       (select value::float8 from stripe_inbox._facts where livemode = $1 and name = 'pruned through') "prunedThrough"
     from stripe_inbox._routes
     where livemode = $1 and not handler ^@ 'stripe-inbox:' and not handler || ': ' || topic ^@ any ($4)
       and (handler = any (stripe_inbox.names_of($1, $2, true))
         or not exists (select from unnest($3::text[]) as ours
           where stripe_inbox.were_together($1, handler || ': ' || topic, stripe_inbox.names_of($1, $2, true), ours)))`,
    [db.livemode, handler, topics, ourKeys],
  );
}

/** A run of a rival route. For a payment whose run has been pruned, it is what the payment's record says. */
export interface OtherRun extends Route {
  id: string;
  type: RunType;
  kind: string;
  objectId: string | null;
  account: string | null;
  task: ClaimedRun["task"];
  state: RunState;
  skippedBy: SkippedBy | null;
  error: string | null;
  question: Question | null;
  eventSeq: string | null;
  eventId: string | null;
  /** Of an event's run. */
  body: string | null;
  keysOf: ClaimedRun["keysOf"];
  /** It is under another name of our handler, and whether one version had both of the two. */
  ours: boolean;
  together: boolean;
  /** Its event is the newest about its object. */
  isNewest: boolean;
  /** It was queued after our run's event had arrived. */
  isLater: boolean;
  hasSteps: boolean;
  hasTried: boolean;
  /** Both are running, and it gives way to ours: it is at its first attempt, which began later. */
  givesWay: boolean;
  /** In Unix seconds. */
  queuedAt: number;
}

export const RENAME_FUNCTIONS = `
-- Whether one version of the application had the route p_key, and p_topic under one of p_names.
create or replace function stripe_inbox.were_together(p_livemode boolean, p_key text, p_names text[], p_topic text)
returns boolean language sql stable as $$
  select exists (
    select from stripe_inbox._handler_sets, unnest(p_names) as name
    where livemode = p_livemode and deployed and p_key ^@ any (route_keys)
      and name || ': ' || p_topic ^@ any (route_keys))
$$;

-- Lets a run go on with the steps, the user and the idempotency keys of another, which is skipped if it is unfinished.
-- Returns false if that is running or done by now.
create or replace function stripe_inbox.take_over(
  p_run bigint, p_token uuid, p_other bigint, p_keys_of text[], p_reason text)
returns boolean language plpgsql as $$
begin
  perform stripe_inbox.hold_run(p_run, p_token);
  perform stripe_inbox.skip_runs(array[p_other], 'other_name', p_reason);
  perform from stripe_inbox._history where id = p_other and skipped_by = 'other_name' for update;
  if not found then return false; end if;

  with moved as (delete from stripe_inbox._steps where run_id = p_other returning *)
  insert into stripe_inbox._steps (run_id, finished_at, name, result, code)
  select p_run, finished_at, name, result, code from moved on conflict do nothing;
  update stripe_inbox._once set run_id = p_run where run_id = p_other;
  insert into stripe_inbox._run_users (run_id, user_id)
  select p_run, user_id from stripe_inbox._run_users where run_id = p_other on conflict do nothing;
  insert into stripe_inbox._progress as p (run_id, keys_of, redone)
  values (p_run, p_keys_of, (select redone from stripe_inbox._progress where run_id = p_other))
  on conflict (run_id) do update
  set keys_of = coalesce(p.keys_of, excluded.keys_of), redone = coalesce(excluded.redone, p.redone);
  return true;
end $$;
`;

/** What to look for: runs about these objects, and about events that name these PaymentIntents. */
export interface Search {
  handler: string;
  topics: string[];
  ourKeys: string[];
  objectIds: string[];
  intentIds: string[];
}

/** A run that has asked about a rename has taken nothing, unless it was dismissed before ours was there. */
export function findOtherRuns(db: Database, run: ClaimedRun, search: Search): Promise<OtherRun[]> {
  return db.query<OtherRun>(
    `with events as (
       select $3::bigint as seq
       union select seq from stripe_inbox._events where object_id = any ($7)
       union select seq from stripe_inbox._events where payment_intent_id = any ($8) and customer_id is null
       union select seq from stripe_inbox._events where customer_id = $9 and payment_intent_id = any ($8)
     ), others as (
       select id, type, handler, topic, kind, object_id, account, task, state, skipped_by, last_error, event_seq,
         created_at, started_at, finished_at, attempts
       from stripe_inbox._runs
       where (livemode = $1) is true and id <> $2 and id = any (
         array(
           select id from stripe_inbox._runs where event_seq = any (array(select seq from events)) and type = 'event'
           union all
           select id from stripe_inbox._runs where type <> 'event' and object_id = any ($7) and type <> 'refresh'))
       union all
       select 0, 'payment', handler,
         case when account = '' then '' when account like '%/%' then 'nested ' else 'account ' end
           || 'payment ' || kind || ';',
         kind, id, nullif(account, ''), null, case skipped_by when 'other_name' then 'done' else state end,
         skipped_by, reason, null,
         paid_at, null, null, 1
       from stripe_inbox._payments where id = any ($7) and livemode = $1 and run_id is null and state <> 'missing'
     )
     select o.id::text, o.type, o.handler, o.topic, o.kind, o.object_id as "objectId", o.account, o.task, o.state,
       o.skipped_by as "skippedBy", o.last_error as error, p.question, p.keys_of as "keysOf",
       o.event_seq::text as "eventSeq", e.id as "eventId",
       (select body from stripe_inbox._bodies where event_seq = e.seq and o.type = 'event'),
       o.handler = any (names) as ours,
       stripe_inbox.were_together($1, key, array[we.handler], we.topic) as together,
       (e.seq = (select max(seq + 0) from stripe_inbox._events where object_id = o.object_id)) is true as "isNewest",
       coalesce(o.created_at >= (select received_at from stripe_inbox._events where seq = $3), false) as "isLater",
       has_steps as "hasSteps", has_tried as "hasTried",
       -- An attempt that was given back has not counted, so the number alone does not show that it has done nothing.
       o.state = 'running' and o.attempts = 1 and not has_steps and not has_tried
         and (o.started_at, o.id) > (we.started_at, we.id) as "givesWay",
       extract(epoch from o.created_at)::float8 as "queuedAt"
     from others o
     join stripe_inbox._unfinished we on we.id = $2
     cross join stripe_inbox.names_of($1, $4, true) as names
     cross join concat(o.handler, ': ', o.topic) as key
     cross join lateral (
       select exists (select from stripe_inbox._steps where run_id = o.id)
           or exists (select from stripe_inbox._once where run_id = o.id) as has_steps,
         exists (select from stripe_inbox._attempts where run_id = o.id and outcome <> 'skipped') as has_tried) begun
     left join stripe_inbox._progress p on p.run_id = o.id
     left join stripe_inbox._events e on e.seq = o.event_seq
     where (o.handler, o.topic) <> (we.handler, we.topic) and not o.handler ^@ 'stripe-inbox:'
       -- A run that passed something over loses its row when that is owed again.
       and (o.task ->> 'paymentId' is null or exists (select from stripe_inbox._payments where run_id = o.id))
       and (p.question is distinct from 'renamed' or (o.skipped_by = 'person' and o.finished_at < we.created_at))
       -- Two topics that one handler took in one version are two pieces of work, unless it takes whole payments.
       and not (o.handler = any (names) and o.topic <> we.topic and not 'payment' = all (array[o.type, we.type])
       and exists (
         select from unnest(names) as name
         where stripe_inbox.were_together($1, name || ': ' || o.topic, array[name], we.topic)))
       and (o.handler = any (names) or not (key ^@ any ($6) or exists (
         select from unnest($5::text[]) as ours where stripe_inbox.were_together($1, key, names, ours))))
     order by o.id`,
    [
      db.livemode,
      run.id,
      run.eventSeq,
      search.handler,
      search.topics,
      search.ourKeys,
      search.objectIds,
      search.intentIds,
      run.customerId,
    ],
  );
}

export async function takeOver(
  db: Database,
  run: ClaimedRun,
  other: string,
  keysOf: ClaimedRun["keysOf"],
): Promise<boolean> {
  const { taken } = await db.one<{ taken: boolean }>("select stripe_inbox.take_over($1, $2, $3, $4, $5) as taken", [
    run.id,
    run.token,
    other,
    keysOf,
    `"${run.handler}" has taken its place.`,
  ]);
  return taken;
}

/** Brings back the handler's runs about these objects or this event that another of its names had taken over. */
export async function reopenTakenOver(
  db: Database,
  eventSeq: string | null,
  { handler, ourKeys, objectIds }: Pick<Search, "handler" | "ourKeys" | "objectIds">,
): Promise<void> {
  await db.query(
    `select stripe_inbox.reopen_runs(array(
       select id from stripe_inbox._history
       where (event_seq = $3 or (type <> 'event' and object_id = any ($4)))
         and livemode = $1 and handler = $2 and skipped_by = 'other_name'
         and handler || ': ' || topic ^@ any ($5)))`,
    [db.livemode, handler, eventSeq, objectIds, ourKeys],
  );
}

/** What has become of a hand-over: whether a refresh is still under way, and whether the handler has its run. */
export function findSuccessor(
  db: Database,
  run: ClaimedRun,
  { handler, objectIds }: Pick<Search, "handler" | "objectIds">,
): Promise<{ refreshing: boolean; found: boolean }> {
  return db.one(
    `select count(*) filter (where type = 'refresh' and state not in ('done', 'skipped')) > 0 as refreshing,
       count(*) filter (where handler = $2 and id <> $5) > 0 as found
     from (
       select * from stripe_inbox._runs where event_seq = $3 and type <> 'event'
       union all
       select * from stripe_inbox._runs where type <> 'event' and object_id = any ($4)) runs
     where livemode = $1`,
    [db.livemode, handler, run.eventSeq, objectIds, run.id],
  );
}
