import type { Database } from "./database.js";
import { routeKeyOfRun } from "./routes.js";
import type { HeldRun } from "./runs.js";

/** The payment that a run is about, and the event types that report it. */
export interface SamePayment {
  objectId: string;
  types: string[];
}

export const RENAME_FUNCTIONS = `
-- Looks for a run on the same event, payment or change whose handler may be this run's under another name: the code
-- that queued each of the two lacked the other's route. The first of them goes ahead. Returns the other's handler if
-- this run must give way. A run from format 1 has no handler set, and p_set stands in for this run's.
create or replace function stripe_inbox.check_rename(p_run bigint, p_token uuid, p_set uuid, p_payment text, p_types text[])
returns text language plpgsql as $$
declare
  v_run stripe_inbox._runs;
  v_key text;
  v_other text;
begin
  perform stripe_inbox.hold_run(p_run, p_token);
  select * into v_run from stripe_inbox._runs where id = p_run;
  select ${routeKeyOfRun("r")} into v_key from stripe_inbox._runs r where id = p_run;
  perform pg_advisory_xact_lock(hashtextextended('rename ' || coalesce(v_run.object_id, v_run.event_seq::text), 0));

  select other.handler into v_other from stripe_inbox._runs other
  where other.id = any (array(
      select id from stripe_inbox._runs where event_seq = v_run.event_seq
      union all
      select id from stripe_inbox._runs
      where task is not null and object_id = coalesce(p_payment, v_run.object_id) and account is not distinct from v_run.account
        and case when p_payment is null then task -> 'version' = v_run.task -> 'version' else task ->> 'version' is null end
      union all
      select r.id from stripe_inbox._events e join stripe_inbox._runs r on r.event_seq = e.seq
      where e.object_id = p_payment and e.type = any (p_types) and r.task is null))
    and other.livemode = v_run.livemode and not coalesce(other.task ? 'follows', false)
    and other.handler_set is distinct from v_run.handler_set
    and other.taken_by is null and (other.id < p_run or other.rename_checked)
    and not exists (select from stripe_inbox._handler_sets where id = coalesce(v_run.handler_set, p_set) and ${routeKeyOfRun("other")} ^@ any (route_keys))
    and not exists (select from stripe_inbox._handler_sets where id = other.handler_set and v_key ^@ any (route_keys))
  order by other.id limit 1;

  update stripe_inbox._runs set taken_by = v_other, rename_checked = v_other is null where id = p_run;
  return v_other;
end $$;
`;

/** Resolves to the handler that this run must give way to, or null. */
export async function checkRename(
  db: Database,
  run: HeldRun,
  ourSet: string,
  payment: SamePayment | null,
): Promise<string | null> {
  const { other } = await db.one<{ other: string | null }>(
    "select stripe_inbox.check_rename($1, $2, $3, $4, $5) as other",
    [run.id, run.token, ourSet, payment?.objectId, payment?.types],
  );
  return other;
}
