import type { Services } from "../app/services.js";
import { RECONCILIATION, RECOVERY, SUBSCRIBERS } from "../routing/chores.js";
import { isOrganisationKey } from "../stripe/reader.js";
import { digest } from "../util/text.js";
import { restMs } from "./chore.js";
import { noteQuietAccounts, readQuiet, wakeChoresOfAccounts } from "./quiet.sql.js";

// Stripe allows 10,000 reads a month for connected accounts that take no payments. So the quiet ones take turns.

const HOUR = 3600;
const DAY = 24 * HOUR;

/** How often a chore is done. Times are in seconds. */
export interface Pace {
  every: number;
  /** In a quiet account it rests this long for each connected account, and `longest` at most. */
  turn: number;
  longest: number;
}

/** 4,320 passes a month, of one read. The longest rest leaves 16 of the 30 days in which Stripe lists an event. */
export const CONNECTED_RECOVERY: Pace = { every: 4 * HOUR, turn: 600, longest: 14 * DAY };

/**
 * 360 passes a month, of up to 12 reads for all lists together. `every` is less than a day, since a daily schedule can
 * fire anywhere within its hour, and clocks change in spring.
 */
export const DAILY: Pace = { every: 22 * HOUR, turn: 2 * HOUR, longest: 180 * DAY };

/** Notes which accounts are quiet, and ends the long rests of the others. Resolves to whether a chore is now due. */
export async function followQuietAccounts({ db, settings }: Services, topic: string): Promise<boolean> {
  if (!(await noteQuietAccounts(db, isOrganisationKey(settings.apiKey)))) return false;
  const usual = { [RECOVERY]: CONNECTED_RECOVERY.every, [RECONCILIATION]: DAILY.every, [SUBSCRIBERS]: DAILY.every };
  return wakeChoresOfAccounts(db, topic, usual);
}

/** Resolves to a function that tells, as `restMs` does, how long a chore of this account rests after a pass. */
export async function restIn(
  { db }: Services,
  account: string | null,
  { every, turn, longest }: Pace,
): Promise<(place: { checkedAt?: number }) => number> {
  const quiet = account === null ? undefined : await readQuiet(db, account);
  return (place) => {
    const { checkedAt = 0 } = place;
    // A long rest begins only after a pass in which the account was already quiet.
    if (!quiet || checkedAt < quiet.since) return restMs(place, every);
    const seconds = Math.min(quiet.accounts * turn, longest);
    // The first is shorter, by a share that differs between accounts, so that their turns do not all come on one day.
    const firstTurn = Math.floor(quiet.since + (seconds * parseInt(digest(account).slice(0, 6), 16)) / 16 ** 6);
    return restMs(place, Math.max(every, checkedAt < firstTurn ? firstTurn - checkedAt : seconds));
  };
}
