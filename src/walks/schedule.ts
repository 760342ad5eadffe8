import type { Services } from "../app/services.js";
import { learnAccounts, listAccounts } from "../copy/accounts.sql.js";
import { writeFact } from "../db/facts.sql.js";
import { runOfChore } from "../queue/chores.sql.js";
import { queueRuns } from "../queue/queue.sql.js";
import { choreTopic, PRUNING, RECONCILIATION, RECOVERY, SCHEDULED, SUBSCRIBERS } from "../routing/chores.js";
import { TRACKER } from "../routing/subscribers.js";
import { PAYMENT_KINDS } from "../stripe/payment-rules.js";
import { isOrganisationKey } from "../stripe/reader.js";
import { endAbsences, resumeChores } from "./accounts.sql.js";
import { accountsWithoutChores, wakeChores } from "./chores.sql.js";
import { followQuietAccounts } from "./quiet.js";

const haveScheduled = new WeakSet<Services>();

/** Gives each account and list that this code must look at its chore. A chore then keeps its own time. */
export async function scheduleChores(services: Services): Promise<void> {
  const { db, registry, newRuns } = services;
  const topic = choreTopic(registry.set.id);
  await learnAccounts(db);
  await endAbsences(db);
  await resumeChores(db, SCHEDULED, topic);
  if (await followQuietAccounts(services, topic)) newRuns.ring();
  // Another process with the same handlers may have no key, so what the key's own account needs is always queued.
  const accounts = new Set([null, ...(await accountsWithoutChores(db, topic))]);
  const chores = [...accounts].flatMap((account) =>
    listsOf(services, account).map(([handler, kind]) => runOfChore({ handler, topic, kind, account })),
  );
  // Code that starts after other code may have been rolled back to, and must judge the subscribers by its own rules.
  const followsOtherCode = await writeFact(db, "scheduled set", registry.set.id);
  if (followsOtherCode && !haveScheduled.has(services)) await wakeChores(db, SUBSCRIBERS, topic);
  haveScheduled.add(services);
  if ((await queueRuns(db, chores)).length > 0) newRuns.ring();
}

/** The one chore that runs can wait for. For callers that do no other. Resolves to its name, if it is needed. */
export async function scheduleWalk({ db, registry, reader, settings }: Services): Promise<string[]> {
  if (!reader.hasKey || !registry.patterns.has(TRACKER)) return [];
  const chore = { handler: SUBSCRIBERS, topic: choreTopic(registry.set.id), kind: "subscription" };
  const accounts = (await listAccounts(db, settings.apiKey)).filter(({ account }) => registry.takes(TRACKER, account));
  await queueRuns(
    db,
    accounts.map(({ account }) => runOfChore({ ...chore, account })),
  );
  return [SUBSCRIBERS];
}

function listsOf({ registry, reader, settings }: Services, account: string | null): [chore: string, kind: string][] {
  const lists: [string, string][] = account === null ? [[PRUNING, "event"]] : [];
  // An organisation's key has no account of its own.
  if (!reader.hasKey || (account === null && isOrganisationKey(settings.apiKey))) return lists;
  if (registry.patterns.size > 0) lists.push([RECOVERY, "event"]);
  for (const kind of PAYMENT_KINDS)
    if (registry.paymentFollowers(kind, account).length > 0) lists.push([RECONCILIATION, kind]);
  if (registry.followers("subscription", account).length > 0) lists.push([RECONCILIATION, "subscription"]);
  if (registry.takes(TRACKER, account)) lists.push([SUBSCRIBERS, "subscription"]);
  return lists;
}
