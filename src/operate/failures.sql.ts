import type { Database } from "../db/database.js";

export interface FailureGroup {
  handler: string;
  group: string;
  /** The newest of them. */
  error: string | null;
  dead: number;
  retrying: number;
  oldestAt: Date;
  /** A few of the newest runs. */
  examples: { eventId: string | null; objectId: string | null }[];
}

/** The runs that are dead or being retried, by handler and error. */
export function failureGroups(db: Database): Promise<FailureGroup[]> {
  return db.queryAside<FailureGroup>(
    `select handler, "group", dead, retrying, "oldestAt",
       (select last_error from stripe_inbox._unfinished where id = newest[1]) as error,
       (select json_agg(json_build_object('eventId', e.id, 'objectId', r.object_id) order by r.id desc)
        from stripe_inbox._unfinished r left join stripe_inbox._events e on e.seq = r.event_seq
        where r.id = any (newest)) as examples
     from (
       select handler, stripe_inbox.error_group(last_error) as "group", min(created_at) as "oldestAt",
         (array_agg(id order by id desc))[1:5] as newest,
         count(*) filter (where state = 'dead')::integer as dead,
         count(*) filter (where state <> 'dead')::integer as retrying
       from stripe_inbox._unfinished
       where livemode = $1 and type <> 'chore' and (state = 'dead' or has_failed)
       group by 1, 2 order by dead desc, retrying desc limit 100
     ) groups`,
    [db.livemode],
  );
}

/** The ids of one group's runs, newest first. */
export async function runsOfGroup(
  db: Database,
  page: { handler: string; group: string; before: string | null; limit: number },
): Promise<string[]> {
  const rows = await db.queryAside<{ id: string }>(
    `select r.id::text from stripe_inbox._unfinished r
     where livemode = $1 and type <> 'chore' and (state = 'dead' or has_failed)
       and handler = $2 and stripe_inbox.error_group(last_error) = $3 and ($4::bigint is null or id + 0 < $4)
     order by r.id + 0 desc limit $5`,
    [db.livemode, page.handler, page.group, page.before, page.limit],
  );
  return rows.map((row) => row.id);
}
