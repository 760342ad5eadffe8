/**
 * Plans are made once per connection, perhaps while the tables are still empty,
 * and have to stay right when they are large.
 */
export const plannedOnce = "set plan_cache_mode = force_generic_plan set jit = off set enable_seqscan = off";

/** For the functions on the hot path. They look up one index at a time, and wait for no lock for long. */
export const hotPath = `
${plannedOnce}
set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set lock_timeout = '5s'`;
