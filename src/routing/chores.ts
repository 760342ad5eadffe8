/** The names of the built-in handlers whose runs are chores. */
export const RECOVERY = "stripe-inbox:recovery";
export const RECONCILIATION = "stripe-inbox:reconciliation";
export const SUBSCRIBERS = "stripe-inbox:subscribers";
export const PRUNING = "stripe-inbox:pruning";
export const PAGER = "stripe-inbox:pages";
/** No worker claims these two. A command drives the first, and a pager the second. */
export const BACKFILL = "stripe-inbox:backfill";
export const SURVEY = "stripe-inbox:survey";

/** The name of the built-in handler whose runs tell a person of something, and are dead until they are dismissed. */
export const NOTICE = "stripe-inbox:notice";

export const SCHEDULED = [RECOVERY, RECONCILIATION, SUBSCRIBERS, PRUNING];

/** The topic of a chore that any code may execute. */
export const ANY_CODE = "chore;";

/** Each version of an application has its own scheduled chores, since each looks for what its own handlers need. */
export function choreTopic(handlerSetId: string): string {
  return `chore ${handlerSetId};`;
}
