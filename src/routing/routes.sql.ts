import type { Database } from "../db/database.js";
import type { HandlerSet, Route } from "./routes.js";

/** A handler that has been absent for longer starts afresh. The statements have the same number. */
export const ABSENCE_DAYS = 7;

/** A route with its handler's options. */
export interface DeclaredRoute extends Route {
  formerly?: readonly string[];
  since?: Date;
  /** With `formerly`: the event topics whose runs show what a former name did with this route's work. */
  alike?: string[];
  /** With `formerly`: events from before this may soon be pruned. */
  keptSince?: Date;
}

/** Times are in Unix milliseconds. The columns of `_routes` say what each means. */
export interface KnownRoute extends Route {
  firstSeenMs: number;
  addedMs: number;
  unsureSinceMs: number | null;
  /** Set if it has just come back from a long absence: when that began. */
  returnedFrom: Date | null;
}

export const ROUTE_FUNCTIONS = `
-- Whether a route's handler may still come back to what it has missed.
create or replace function stripe_inbox.is_remembered(p_absent_since timestamptz) returns boolean
language sql stable as $$ select coalesce(p_absent_since, now()) >= now() - interval '7 days' $$;

-- A handler's own name, its former names, and any that newer code has given it. A name that some version had beside
-- it stands for other work too, and counts only with p_merged.
create or replace function stripe_inbox.names_of(p_livemode boolean, p_handler text, p_merged boolean default false)
returns text[] language plpgsql stable as $$
begin
  return array[p_handler collate "default"] || array(
    select case when handler = p_handler then former else handler end collate "default" from stripe_inbox._renames
    where livemode = p_livemode and p_handler in (handler, former) and handler <> former
      and (p_merged or together_at is null));
end $$;

-- Notes a sign of life, and returns the one before. If that lies ahead, the clock has been set back since. Then what
-- was dated by the wrong clock is moved back as far, or it would all wait for that time to come again.
create or replace function stripe_inbox.note_alive(p_livemode boolean) returns timestamptz language plpgsql as $$
declare
  v_last timestamptz := (
    select to_timestamp(value::float8) from stripe_inbox._facts where livemode = p_livemode and name = 'alive');
  v_ahead interval := v_last - now();
begin
  if v_ahead > interval '1 minute' then
    -- The clock was corrected at some time since that sign, which a daily schedule can leave a day or two behind.
    update stripe_inbox._routes set added_at = least(added_at - v_ahead, now()),
      unsure_since = case when first_seen_at > now() then first_seen_at - v_ahead - interval '2 days' end,
      first_seen_at = case when first_seen_at > now() then least(first_seen_at - v_ahead, now()) else first_seen_at end
    where livemode = p_livemode and added_at > now();
    update stripe_inbox._routes set absent_since = now() where livemode = p_livemode and absent_since > now();
    update stripe_inbox._progress set waiting_since = now(), queued_at = least(queued_at, now())
    where waiting_since > now() and run_id in (select id from stripe_inbox._queue where livemode = p_livemode);
    update stripe_inbox._queue
    set created_at = case when created_at > now() then created_at - v_ahead else created_at end,
      due_at = case when isfinite(due_at) then least(due_at, now()) else due_at end
    where livemode = p_livemode and greatest(created_at, due_at) > now();
    update stripe_inbox._held set lease_until = least(lease_until, now() + interval '1 minute');
    v_last := now();
  end if;
  if v_ahead between interval '-1 second' and interval '0' then return v_last; end if;
  insert into stripe_inbox._facts (livemode, name, value) values (p_livemode, 'alive', extract(epoch from now())::text)
  on conflict (livemode, name) do update set value = excluded.value;
  return v_last;
end $$;

-- Records what a handler was called before. A pause stays with it.
create or replace function stripe_inbox.register_renames(p_livemode boolean, p_routes json) returns void
language plpgsql as $$
declare
  v record;
  v_asked bigint[];
begin
  for v in
    with declared as (
      select distinct handler, unnest(formerly) as former
      from json_to_recordset(p_routes) as (handler text, formerly text[])
    )
    insert into stripe_inbox._renames (livemode, handler, former)
    select p_livemode, handler, former from declared
    union
    select p_livemode, declared.handler, earlier.former collate "default" from declared
    join stripe_inbox._renames earlier on earlier.livemode = p_livemode and earlier.handler = declared.former
    on conflict do nothing
    returning handler, former
  loop
    update stripe_inbox._handlers set paused = true where livemode = p_livemode and name = v.handler
      and (select paused from stripe_inbox._handlers where livemode = p_livemode and name = v.former);
    -- The runs that have asked whether this is a rename look again. That is no answer, so their question is removed.
    v_asked := array(
      select id from stripe_inbox._unfinished
      where livemode = p_livemode and handler in (v.handler, v.former) and question = 'renamed');
    update stripe_inbox._progress set question = null where run_id = any (v_asked);
    perform stripe_inbox.reopen_runs(v_asked);
  end loop;

  update stripe_inbox._renames set together_at = now()
  where livemode = p_livemode and together_at is null and exists (
    select from stripe_inbox._handler_sets, unnest(route_keys) as one, unnest(route_keys) as other
    where livemode = p_livemode and deployed and one ^@ (handler || ': ') and other ^@ (former || ': '));
end $$;

-- When the former names of a handler first took this topic, or one of p_alike. What an "on" handler has done is known
-- only for as long as its events are kept, so that is as far as another kind of handler inherits from it.
create or replace function stripe_inbox.inherited_start(
  p_livemode boolean, p_handler text, p_formerly text[], p_topic text, p_alike text[], p_kept_since timestamptz)
returns table (first_seen timestamptz, unsure timestamptz) language sql stable as $$
  select start, case when start = first_seen_at then unsure_since end
  from stripe_inbox._routes, greatest(first_seen_at, case when not p_topic ^@ topic then greatest(p_kept_since, (
    select to_timestamp(value::float8) from stripe_inbox._facts
    where livemode = p_livemode and name = 'pruned through')) end) as start
  where livemode = p_livemode and handler = any (p_formerly) and (handler, topic) <> (p_handler, p_topic)
    and exists (select from unnest(p_topic || p_alike) as one where one ^@ topic)
  order by 1 limit 1
$$;

-- Records the routes of the calling code, and returns all that are remembered. Code that is working, and not just
-- running a command, also marks the routes that it lacks as absent.
create or replace function stripe_inbox.register_handlers(
  p_livemode boolean, p_set uuid, p_keys text[], p_routes json, p_working boolean)
returns table (route stripe_inbox._routes, returned_from timestamptz) language plpgsql as $$
declare
  v_alive timestamptz;
  v_returned jsonb;
  v_is_new boolean;
  v record;
begin
  perform pg_advisory_xact_lock(hashtextextended('routes stripe_inbox', p_livemode::integer));
  v_alive := stripe_inbox.note_alive(p_livemode);
  v_is_new := not exists (select from stripe_inbox._handler_sets where id = p_set and deployed);

  select jsonb_object_agg(handler || ': ' || topic, absent_since) into v_returned from stripe_inbox._routes
  where livemode = p_livemode and handler || ': ' || topic ^@ any (p_keys)
    and not stripe_inbox.is_remembered(absent_since);
  -- What was under way when the last handler of its kind went away may have ended since, and is then history.
  delete from stripe_inbox._under_way
  where livemode = p_livemode and (v_returned is not null or v_is_new) and kind <> all (array(
    select substring(topic from 'payment (.*);$') from stripe_inbox._routes
    where livemode = p_livemode and topic ~ '^(account |nested )?payment '
      and stripe_inbox.is_remembered(absent_since)));
  update stripe_inbox._routes set first_seen_at = now(), added_at = now(), unsure_since = v_alive
  where livemode = p_livemode and v_returned ? (handler || ': ' || topic);

  if v_returned is not null or v_is_new then
    perform stripe_inbox.add_routes(p_livemode, p_set, p_keys, p_routes, v_alive);
  end if;

  -- The option "since" holds for as long as code that has it works. Other code does not wait for a start to come.
  for v in
    update stripe_inbox._routes r
    set first_seen_at = coalesce(since, now()), added_at = coalesce(since, least(added_at, now())), unsure_since = null
    from json_to_recordset(p_routes) as ours (handler text, topic text, since timestamptz)
    where r.livemode = p_livemode and r.handler = ours.handler and r.topic = ours.topic and case
      when since is null then first_seen_at > now() + interval '1 minute'
      else first_seen_at <> since or unsure_since is not null end
    returning ours.*
  loop
    continue when v.since is null;
    perform stripe_inbox.answer_first_sight(p_livemode, v.handler, v.topic, v.since);
  end loop;

  update stripe_inbox._routes set absent_since = null
  where livemode = p_livemode and absent_since is not null and handler || ': ' || topic ^@ any (p_keys);
  update stripe_inbox._routes set absent_since = now()
  where p_working and livemode = p_livemode and absent_since is null and not handler || ': ' || topic ^@ any (p_keys);

  return query
  select r, (v_returned ->> (handler || ': ' || topic))::timestamptz from stripe_inbox._routes r
  where livemode = p_livemode and stripe_inbox.is_remembered(absent_since);
end $$;

-- A stated start settles the payments of which nobody knew whether they are the handler's.
create or replace function stripe_inbox.answer_first_sight(
  p_livemode boolean, p_handler text, p_topic text, p_since timestamptz)
returns void language plpgsql as $$
declare
  v_runs bigint[] := array(
    select id from stripe_inbox._queue left join stripe_inbox._progress on run_id = id
    where livemode = p_livemode and handler = any (stripe_inbox.names_of(p_livemode, p_handler)) and topic = p_topic
      and task ? 'unsure' and not coalesce(answers ? 'first_sight', false));
begin
  perform stripe_inbox.skip_runs(array(
    select id from stripe_inbox._queue
    where id = any (v_runs) and (task -> 'paidAt')::float8 < floor(extract(epoch from p_since))),
    null, 'It was paid before the start that the option "since" states.');
  update stripe_inbox._queue set task = task - 'unsure' where id = any (v_runs);
  perform stripe_inbox.reopen_runs(array(
    select id from stripe_inbox._unfinished where id = any (v_runs) and question = 'first_sight'));
end $$;

-- For a version of the application that is seen for the first time. p_alive is the inbox's last sign of life before.
create or replace function stripe_inbox.add_routes(
  p_livemode boolean, p_set uuid, p_keys text[], p_routes json, p_alive timestamptz)
returns void language plpgsql as $$
declare
  v record;
begin
  insert into stripe_inbox._handler_sets (id, livemode, route_keys, deployed) values (p_set, p_livemode, p_keys, true)
  on conflict (id) do update set deployed = true;
  insert into stripe_inbox._handlers (livemode, name)
  select distinct p_livemode, handler from json_to_recordset(p_routes) as (handler text) on conflict do nothing;
  perform stripe_inbox.register_renames(p_livemode, p_routes);

  for v in
    select * from json_to_recordset(p_routes)
      as (handler text, topic text, formerly text[], alike text[], "keptSince" timestamptz)
  loop
    -- A handler that has become narrower has had its new route for as long as the wider one. For any other, a restore
    -- may have wiped out its first sight, and all that it did after the last sign of life.
    insert into stripe_inbox._routes (livemode, handler, topic, first_seen_at, added_at, unsure_since)
    select p_livemode, v.handler, v.topic, coalesce(min(first_seen_at), now()), coalesce(min(added_at), now()),
      case when count(*) = 0 then p_alive end
    from stripe_inbox._routes
    where livemode = p_livemode and handler = v.handler and v.topic ^@ topic
      and stripe_inbox.is_remembered(absent_since)
    on conflict do nothing;

    update stripe_inbox._routes set first_seen_at = first_seen, unsure_since = unsure
    from stripe_inbox.inherited_start(p_livemode, v.handler, v.formerly, v.topic, v.alike, v."keptSince")
    where livemode = p_livemode and handler = v.handler and topic = v.topic and first_seen < first_seen_at;
  end loop;
end $$;
`;

export function registerRoutes(
  db: Database,
  set: HandlerSet,
  routes: DeclaredRoute[],
  working: boolean,
): Promise<KnownRoute[]> {
  return db.query<KnownRoute>(
    `select (route).handler, (route).topic, returned_from as "returnedFrom",
       1000 * extract(epoch from (route).first_seen_at)::float8 as "firstSeenMs",
       1000 * extract(epoch from (route).added_at)::float8 as "addedMs",
       1000 * extract(epoch from (route).unsure_since)::float8 as "unsureSinceMs"
     from stripe_inbox.register_handlers($1, $2, $3, $4, $5)`,
    [db.livemode, set.id, set.routeKeys, JSON.stringify(routes), working],
  );
}
