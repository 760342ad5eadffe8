import type { Database } from "../db/database.js";
import { HOLD_MS } from "../monitor/alerts.js";

/** What the outbox knows of a problem. Problems with the same cause share their alerts. */
export interface Cause {
  cause: string;
  /** When the problem last grew, exactly. One that has grown since its last alert does not wait for the reminder. */
  grewAt?: string;
}

/**
 * Of these problems, takes those whose alert is due, so that no other process sends it: one that is new, has grown,
 * or was last sent an hour ago. Unless it is then marked as sent, it is due again after `retryMs`, and twice that.
 */
export async function takeDue(db: Database, causes: Cause[], retryMs: number, holdMs: number): Promise<Set<string>> {
  const taken = await db.query<Cause>(
    `insert into stripe_inbox._alerts as a (livemode, cause)
     select $1, cause from jsonb_object_keys($2) cause order by cause
     on conflict (livemode, cause) do update set taken_at = now(), tries = a.tries + 1
     -- The lower bound is for a clock that has been set back.
     where now() not between a.taken_at - interval '1 minute' and a.taken_at + interval '1 millisecond' * case
       when a.tries > 0 then least($3 * 2 ^ least(a.tries - 1, 20), $5)
       when ($2 ->> a.cause)::timestamptz > a.grew_at then $4
       else 3600000 end
     returning cause`,
    [
      db.livemode,
      JSON.stringify(Object.fromEntries(causes.map(({ cause, grewAt }) => [cause, grewAt ?? null]))),
      retryMs,
      holdMs,
      HOLD_MS,
    ],
  );
  return new Set(taken.map(({ cause }) => cause));
}

export async function markSent(db: Database, { cause, grewAt }: Cause): Promise<void> {
  await db.query("update stripe_inbox._alerts set tries = 0, grew_at = $3 where livemode = $1 and cause = $2", [
    db.livemode,
    cause,
    grewAt,
  ]);
}

/** Resolves to whether this process is the one to check the rules now: none has done so within `everyMs`. */
export async function takeTurnToCheck(db: Database, everyMs: number): Promise<boolean> {
  const taken = await db.query(
    `insert into stripe_inbox._facts as f (livemode, name, value) values ($1, 'health checked', now()::text)
     on conflict (livemode, name) do update set value = excluded.value
     where abs(extract(epoch from now() - f.value::timestamptz)) >= $2::float8 / 1000
     returning name`,
    [db.livemode, everyMs],
  );
  return taken.length > 0;
}
