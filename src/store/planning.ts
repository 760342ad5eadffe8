/**
 * For the functions on the hot path. Their plans are made once per connection, perhaps while the tables are
 * still empty, and have to stay right when the tables are large.
 */
export const plannedOnce = `
set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set lock_timeout = '5s'`;

/** The same for a function that needs bitmap scans, to look in several indexes for one `or`. */
export const plannedOnceWithOr = "set plan_cache_mode = force_generic_plan set jit = off set enable_seqscan = off";
