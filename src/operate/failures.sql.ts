import type { Database } from "../db/database.js";
import { HAS_FAILED, NOT_ENDED_WELL } from "../queue/run.js";

/** Errors that differ only in ids and numbers belong together. A number such as 404 or 503 is kept: it may be the cause. */
export const ERROR_GROUP = String.raw`md5(regexp_replace(left(coalesce(last_error, ''), 500),
  '(?<![\w.+-])(?![45]\d\d(?![\w@/-]|\.\w))[\w.+-]*[\d@][\w.@-]*|[a-z]+_\w{14,}|(?<=/)\d+|\d+(?=/)', '#', 'g'))`;

const FAILING = `livemode = $1 and ${NOT_ENDED_WELL} and (state = 'dead' or ${HAS_FAILED})`;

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
    `select handler, "group", dead, retrying, "oldestAt", (select last_error from stripe_inbox._runs where id = newest[1]) as error,
       (select json_agg(json_build_object('eventId', e.id, 'objectId', r.object_id) order by r.id desc)
        from stripe_inbox._runs r left join stripe_inbox._events e on e.seq = r.event_seq where r.id = any (newest)) as examples
     from (
       select handler, ${ERROR_GROUP} as "group", min(created_at) as "oldestAt", (array_agg(id order by id desc))[1:5] as newest,
         count(*) filter (where state = 'dead')::integer as dead, count(*) filter (where state <> 'dead')::integer as retrying
       from stripe_inbox._runs
       where ${FAILING}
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
    `select r.id::text from stripe_inbox._runs r
     where ${FAILING} and handler = $2 and ${ERROR_GROUP} = $3 and ($4::bigint is null or id + 0 < $4) order by r.id + 0 desc limit $5`,
    [db.livemode, page.handler, page.group, page.before, page.limit],
  );
  return rows.map((row) => row.id);
}
