import type { Services } from "../app/services.js";
import { readFact, writeFact } from "../db/facts.sql.js";
import { openTransaction } from "../queue/scope.js";
import { routeOfFollower } from "../routing/refreshes.js";
import { TRACKER } from "../routing/subscribers.js";
import { digest } from "../util/text.js";

/** When subscriptions began to be tracked in this account. In Unix seconds. */
export async function trackedSince(services: Services, account: string | null): Promise<number> {
  const route = routeOfFollower({ handler: TRACKER, type: "change" }, { kind: "subscription", account });
  return (await services.ready()).firstSecond(route);
}

/** Every subscription that was made before this time, and had not ended, is known. Null before the first walk. */
export async function listedThrough(services: Services, account: string | null): Promise<number | null> {
  const through = Number(await readFact(services.db, `subscriptions listed ${account}`, openTransaction()?.read));
  return through >= (await trackedSince(services, account)) ? through : null;
}

export async function noteListed(services: Services, account: string | null, beganAt: number): Promise<void> {
  const through = Math.max(beganAt, await trackedSince(services, account));
  await writeFact(services.db, `subscriptions listed ${account}`, String(through));
}

/** How this code's `findUser` and `givesAccess` compare with those of the walks so far. */
export async function compareWithWalks(
  services: Services,
  account: string | null,
): Promise<{ isWalked: boolean; sameFinder: boolean; sameRule: boolean; isRuleKnown: boolean }> {
  const [finder, ...rules] = await readWalked(services, account);
  const [ourFinder, ourRule] = digestsOf(services);
  return {
    isWalked: finder !== undefined,
    sameFinder: finder === ourFinder,
    sameRule: rules[0] === ourRule,
    isRuleKnown: rules.includes(ourRule),
  };
}

/** It remembers a few rules, since two bundles of one application can differ in the text of theirs. */
export async function noteWalked(services: Services, account: string | null): Promise<void> {
  const [finder, rule] = digestsOf(services);
  const rules = new Set([rule, ...(await readWalked(services, account)).slice(1)]);
  await writeFact(services.db, `subscribers walked ${account}`, [finder, ...rules].slice(0, 4).join(" "));
}

function digestsOf({ settings: { findUser = ["reference"], givesAccess } }: Services): [finder: string, rule: string] {
  return [digest(String(findUser)).slice(0, 12), digest(String(givesAccess)).slice(0, 12)];
}

async function readWalked({ db }: Services, account: string | null): Promise<string[]> {
  return (await readFact(db, `subscribers walked ${account}`, openTransaction()?.read))?.split(" ") ?? [];
}
