import type { Database } from "../db/database.js";

/** A handler that has been absent for longer starts afresh. */
export const ABSENCE_DAYS = 7;

/** The condition on a row of `_routes`, named `route`, that its handler may still come back to what it has missed. */
export const REMEMBERED = `coalesce(route.absent_since, now()) >= now() - interval '${ABSENCE_DAYS} days'`;
export const ROUTE_KEY = "route.handler || ': ' || route.topic";

/** The route that a row of `_runs` needs. An expression, because a function would cost a call for each run. */
export function routeKeyOfRun(run: string): string {
  return `(${run}.handler || ': ' || case
    when ${run}.account is null or ${run}.task ? 'follows' then '' when ${run}.account like '%/%' then 'nested ' else 'account ' end || case
    when ${run}.task is null then (
      select case when type ~ '^v[0-9]+[.]' then 'thin ' else 'snapshot ' end || type from stripe_inbox._events where seq = ${run}.event_seq)
    when ${run}.task ? 'follows' then 'refresh ' || (${run}.task ->> 'kind')
    when ${run}.task ->> 'version' is null then 'payment ' || (${run}.task ->> 'kind')
    else 'change ' || (${run}.task ->> 'kind') end || ';')`;
}

export interface HandlerSet {
  id: string;
  routeKeys: string[];
}

export interface KnownRoute {
  handler: string;
  topic: string;
  firstSeenMs: number;
  /** Set if it has just come back from a long absence: when that began. */
  returnedFrom: Date | null;
}

export const ROUTE_FUNCTIONS = `
-- Records the routes of the calling code, and returns all that are remembered. Code that is working, and not just
-- running a command, also marks the routes that it lacks as absent.
create or replace function stripe_inbox.register_routes(p_livemode boolean, p_set uuid, p_keys text[], p_routes json, p_working boolean)
returns table (route_handler text, route_topic text, first_seen timestamptz, returned_from timestamptz) language plpgsql as $$
declare
  v_returned jsonb;
begin
  perform pg_advisory_xact_lock(hashtextextended('routes stripe_inbox', p_livemode::integer));
  insert into stripe_inbox._handler_sets (id, livemode, route_keys) values (p_set, p_livemode, p_keys) on conflict do nothing;
  insert into stripe_inbox._handlers (livemode, name)
  select distinct p_livemode, handler from json_to_recordset(p_routes) as (handler text) on conflict do nothing;

  select jsonb_object_agg(${ROUTE_KEY}, absent_since) into v_returned from stripe_inbox._routes route
  where livemode = p_livemode and ${ROUTE_KEY} ^@ any (p_keys) and not ${REMEMBERED};

  -- A handler that has become narrower has had its new route for as long as the wider one.
  insert into stripe_inbox._routes (livemode, handler, topic, first_seen_at)
  select p_livemode, ours.handler, ours.topic, least(now(), (
    select min(first_seen_at) from stripe_inbox._routes route
    where livemode = p_livemode and route.handler = ours.handler and ours.topic ^@ route.topic and ${REMEMBERED}))
  from json_to_recordset(p_routes) as ours (handler text, topic text)
  on conflict do nothing;

  update stripe_inbox._routes route set absent_since = null, first_seen_at = case when ${REMEMBERED} then first_seen_at else now() end
  where livemode = p_livemode and absent_since is not null and ${ROUTE_KEY} ^@ any (p_keys);
  update stripe_inbox._routes route set absent_since = now()
  where p_working and livemode = p_livemode and absent_since is null and not ${ROUTE_KEY} ^@ any (p_keys);

  return query
  select handler::text collate "default", topic::text collate "default", first_seen_at, (v_returned ->> (${ROUTE_KEY}))::timestamptz
  from stripe_inbox._routes route where livemode = p_livemode and ${REMEMBERED};
end $$;
`;

export function registerRoutes(
  db: Database,
  set: HandlerSet,
  routes: { handler: string; topic: string }[],
  working: boolean,
): Promise<KnownRoute[]> {
  return db.query<KnownRoute>(
    `select route_handler as handler, route_topic as topic, 1000 * extract(epoch from first_seen)::float8 as "firstSeenMs",
       returned_from as "returnedFrom"
     from stripe_inbox.register_routes($1, $2, $3, $4, $5)`,
    [db.livemode, set.id, set.routeKeys, JSON.stringify(routes), working],
  );
}
