import type { Database } from "../db/database.js";
import type { Period } from "../payments/reports.sql.js";
import type { RunState } from "../queue/run.js";
import type { Target } from "../routing/refreshes.js";

export interface Replayable {
  eventSeq: string | null;
  body: string | null;
  runId: string | null;
  state: RunState | null;
  dismissed: boolean;
  /** Its run was skipped or stopped, because another name of the handler had the same work. */
  gaveWay: boolean;
  steps: string[];
  /** The once keys that its run has spent or reserved. Format 1 kept no name. */
  onceKeys: { name: string | null; finished: boolean }[];
  /** The handlers that have taken the same event or object. */
  otherHandlers: string[];
}

// The ids of all pages are found in one pass, so that no page reads the period again.

/** The period's events of these patterns, twins aside, each with the handler's run if it has one. */
export async function* replayableEvents(
  db: Database,
  handler: string,
  patterns: readonly string[],
  period: Period,
): AsyncGenerator<Replayable[]> {
  const types = patterns.map((pattern) => pattern.replace("*", "%"));
  const pages = await db.queryAside<{ seqs: string }>(
    `select array_agg(seq)::text as seqs from (
       select seq, row_number() over (order by seq) as n from stripe_inbox._events
       where livemode = $1 and received_at >= $2 and received_at < $3 and type like any ($4)) events
     group by n / 500 order by n / 500`,
    [db.livemode, period.since, period.until, types],
  );
  for (const { seqs } of pages) yield readPage(db, handler, { seqs });
}

/** The runs that a handler of the copy got or ended in the period. Of an object's, only the newest counts. */
export async function* replayableRuns(db: Database, handler: string, period: Period): AsyncGenerator<Replayable[]> {
  const pages = await db.queryAside<{ ids: string }>(
    `select array_agg(id)::text as ids from (
       select id, row_number() over (order by id) as n from stripe_inbox._runs
       where livemode = $1 and type <> 'event' and handler = any ((select stripe_inbox.names_of($1, $2))::text[])
         and (created_at >= $3 and created_at < $4 or finished_at >= $3 and finished_at < $4)) runs
     group by n / 500 order by n / 500`,
    [db.livemode, handler, period.since, period.until],
  );
  for (const { ids } of pages) yield readPage(db, handler, { ids });
}

/** Events, each with the handler's run if it has one, or else runs. */
function readPage(db: Database, handler: string, page: { seqs?: string; ids?: string }): Promise<Replayable[]> {
  return db.queryAside<Replayable>(
    `select r.seq::text as "eventSeq", (select body from stripe_inbox._bodies where event_seq = r.seq),
       r.id::text as "runId", r.state, r.others as "otherHandlers",
       r.skipped_by is not distinct from 'person' as dismissed,
       r.skipped_by is not distinct from 'other_name'
         or exists (select from stripe_inbox._progress where run_id = r.id and question = 'renamed') as "gaveWay",
       array(select name from stripe_inbox._steps where run_id = r.id) as steps,
       (select coalesce(json_agg(json_build_object('name', name, 'finished', finished_at is not null)), '[]')
        from stripe_inbox._once where run_id = r.id) as "onceKeys"
     from (
       select e.seq, r.id, r.state, r.skipped_by, array(
         select handler from stripe_inbox._runs
         where event_seq = e.seq and type <> 'refresh' and skipped_by is distinct from 'other_name'
           and id is distinct from r.id) as others
       from stripe_inbox._events e
       left join lateral (
         select * from stripe_inbox._runs
         where event_seq = e.seq and type = 'event' and handler = any ((select stripe_inbox.names_of($1, $2))::text[])
         order by skipped_by is not distinct from 'other_name', id desc limit 1) r on true
       where e.seq = any ($3::bigint[]) and $3 is not null and (e.twin_key is null
         or e.seq = (select event_seq from stripe_inbox._originals where twin_key = e.twin_key and livemode = $1))
       union all
       select null, id, state, skipped_by, array(
         select handler from stripe_inbox._runs
         where type in ('change', 'payment') and object_id = r.object_id and handler <> r.handler)
       from stripe_inbox._runs r
       where id = any ($4::bigint[]) and $4 is not null and id = (
         select id from stripe_inbox._runs
         where type <> 'event' and object_id = r.object_id and account is not distinct from r.account
           and (livemode = $1 and handler = any ((select stripe_inbox.names_of($1, $2))::text[])) is true
         order by skipped_by is not distinct from 'other_name', id desc limit 1)) r
     order by r.seq, r.id`,
    [db.livemode, handler, page.seqs, page.ids],
  );
}

/**
 * Of these objects, those that the handler has had under none of its names, also not as a part of another payment.
 * Each has its place in the list, and the handlers that have taken it or its events.
 */
export function neverHandled(
  db: Database,
  handler: string,
  formerly: readonly string[],
  targets: Target[],
): Promise<{ index: number; handlers: string[] }[]> {
  return db.queryAside(
    `select n::integer - 1 as index, takers || array(
       select unnest(array(select handler from stripe_inbox._runs where event_seq = e.seq and type = 'event'))
       from stripe_inbox._events e
       where object_id = t.id and (livemode = $1 and account is not distinct from t.account) is true) as handlers
     from unnest($4::text[], $5::text[], $6::text[]) with ordinality as t (kind, id, account, n), lateral (
       select array(
         select handler from stripe_inbox._runs
         where type <> 'event' and object_id = t.id
           and (livemode = $1 and kind = t.kind and account is not distinct from t.account) is true) as takers
       offset 0) runs
     where case when takers && ($3::text[] || $2::text) then false else
       not stripe_inbox.has_had_payment($1, $2, t.kind, t.id, null) and not exists (
         select from stripe_inbox._payments
         where payment_intent_id = t.id and (livemode = $1 and state is distinct from 'missing'
           and handler = any ((select stripe_inbox.names_of($1, $2))::text[])) is true offset 0) end
     order by n`,
    [
      db.livemode,
      handler,
      formerly,
      ...(["kind", "id", "account"] as const).map((key) => targets.map((one) => one[key])),
    ],
  );
}

/**
 * Runs these again. The steps and once keys that `redo` names are forgotten and get a new idempotency key, and each
 * run's attempts say so. `once` names every once key, and a name that ends in `*` those that start with it.
 */
export async function replayRuns(db: Database, runIds: string[], notRenamed: string[], redo: string[]): Promise<void> {
  await db.queryAside("select stripe_inbox.replay_runs($1, $2, $3)", [runIds, notRenamed, redo]);
}
