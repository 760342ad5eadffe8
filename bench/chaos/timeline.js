/** What happened between a handler's death and its next start: the faults, and every attempt for its customer. */
export async function timelineOf({ id, diedAt, at }, database, journal, { faults }) {
  const attempts = await database.sql(
    `select 1000 * extract(epoch from a.started_at)::float8 as at, 1000 * extract(epoch from a.finished_at)::float8 as until,
       r.handler, r.object_id, a.outcome
     from stripe_inbox.runs r join stripe_inbox.attempts a on a.run_id = r.id
     where r.customer_id in (select customer_id from stripe_inbox.runs where object_id = $1)`,
    [id],
  );
  const since = (time) => `${((time - diedAt) / 1000).toFixed(1)} s`;
  return [
    ...faults.filter((fault) => fault.at > diedAt - 30_000),
    ...journal.filter((line) => line.what === "exit" && line.at >= diedAt),
    ...attempts
      .filter(({ until }) => until > diedAt)
      .map((one) => ({ ...one, what: `${one.handler} on ${one.object_id}, ${one.outcome} at ${since(one.until)}` })),
  ]
    .filter((line) => line.at <= at)
    .sort((one, other) => one.at - other.at)
    .map((line) => `  ${since(line.at)}: ${line.what}`)
    .join("\n");
}
