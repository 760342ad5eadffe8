import type { Database } from "../database.js";

/** Errors that differ only in ids and numbers belong together. */
export const ERROR_GROUP = String.raw`md5(regexp_replace(left(coalesce(last_error, ''), 200), '[\w.+-]*[\d@][\w.@-]*|[a-z]+_\w{14,}', '#', 'g'))`;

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

/** The runs that are dead or waiting to retry, by handler and error. */
export function failureGroups(db: Database): Promise<FailureGroup[]> {
  return db.queryAside<FailureGroup>(
    `select handler, "group", dead, retrying, "oldestAt", (select last_error from stripe_inbox._runs where id = newest[1]) as error,
       (select json_agg(json_build_object('eventId', e.id, 'objectId', r.object_id) order by r.id desc)
        from stripe_inbox._runs r left join stripe_inbox._events e on e.seq = r.event_seq where r.id = any (newest)) as examples
     from (
       select handler, ${ERROR_GROUP} as "group", min(created_at) as "oldestAt", (array_agg(id order by id desc))[1:5] as newest,
         count(*) filter (where state = 'dead')::integer as dead, count(*) filter (where state <> 'dead')::integer as retrying
       from stripe_inbox._runs
       where livemode = $1 and (state = 'dead' or (state = 'pending' and not ready and failures > 0))
       group by 1, 2 order by dead desc, retrying desc limit 100
     ) groups`,
    [db.livemode],
  );
}
