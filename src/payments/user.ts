import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { Services } from "../app/services.js";
import { PaymentLinks, subscriptionOf } from "../copy/links.js";
import { emailOf } from "../events/envelope.js";
import { Decision, waitedFor, waiting } from "../queue/outcomes.js";
import type { ClaimedRun } from "../queue/run.js";
import { openTransaction } from "../queue/scope.js";
import type { FoundUser, RunContext, UserClues } from "../routing/context.js";
import type { AttemptControl, BaseContext } from "../steps/perform.js";
import { isId, isKind } from "../stripe/kinds.js";
import { InboxError, RateLimited } from "../util/errors.js";
import { at, type JsonObject } from "../util/json.js";
import { storable } from "../util/text.js";
import { cluesOf } from "./clues.js";

const DEAD_AFTER_MS = 3 * 24 * 3600_000;
/** A Checkout Session names its subscription a moment after that is made. So "not ours" waits this long for it. */
const CHECKOUT_LAG_MS = 2000;
const MAX_ID_LENGTH = 512;
/** What JavaScript makes of a missing or wrong value that is turned into text. */
const NOT_AN_ID = /^\s*(|undefined|null|NaN|-?Infinity|\[object \w+\])\s*$/;

interface Answer {
  found: FoundUser;
  clues: UserClues;
}

type UserFor = (
  run: ClaimedRun,
  context: BaseContext,
  control: AttemptControl,
  load: () => Promise<JsonObject | null>,
) => Promise<RunContext["user"]>;

/** Makes `user()` for the attempts of one handler. `load` gives the object that an attempt is about. */
export function userFinder(services: Services): UserFor {
  let asksInTransaction = false;
  return async (run, context, { decide, user }, load) => {
    let answer: Promise<Answer> | undefined;
    const ask = (): Promise<Answer> =>
      (answer ??= load().then((object) => findUser(services, run, context.signal, object)));
    if (asksInTransaction && !run.userId) await ask().catch(() => {});

    const find = async (): Promise<string> => {
      // The transaction holds the only connection. From now on, this handler's user is found before it starts.
      if (!answer && services.db.shared && openTransaction()) {
        asksInTransaction = true;
        decide(new Decision("defer", "The user is needed inside a transaction."));
      }
      const { found, clues } = await ask().catch((error: unknown) =>
        error instanceof RateLimited
          ? decide(new Decision("defer", error.message, error.waitMs, { blockedBy: "budget" }))
          : Promise.reject(error),
      );
      if (found === false) return context.skip("findUser says that it is not ours.");
      return isFound(found) ? asUserId(found) : decide(waitForUser(run, clues));
    };
    return () => user(find);
  };
}

/** Asks with what is at hand. If that finds nobody, it asks again with what Stripe has now. */
async function findUser(
  services: Services,
  run: ClaimedRun,
  signal: AbortSignal,
  object: JsonObject | null,
): Promise<Answer> {
  const { settings } = services;
  const { account } = run;
  const newLinks = (): PaymentLinks => new PaymentLinks(services, { account, patienceMs: 30_000, signal });
  let links = newLinks();
  const gather = async (about: JsonObject | null, fresh: boolean): Promise<UserClues> => {
    const clues = { ...(await cluesOf(links, about, fresh)), account };
    const { customerId, email } = clues;
    if (!settings.findUser || email || !customerId) return clues;
    return { ...clues, email: emailOf(await links.object("customer", customerId).catch(noneIfRefused)) };
  };

  const clues = await gather(object, false);
  if (!settings.findUser) return { found: clues.reference, clues };
  // Without its reference, findUser could fall back on the customer, and find another of their teams.
  const unnamed = clues.reference === null && newSubscriptionOf(object);
  if (unnamed && clues.customerId && (await links.awaitsCheckout(unnamed, clues.customerId)))
    return { found: null, clues };
  const found = await settings.findUser(clues);
  if (isFound(found)) return { found, clues };

  const justMade = Number(object?.created) * 1000 > Date.now() - 5 * CHECKOUT_LAG_MS;
  if (found === false && unnamed && justMade) {
    await sleep(CHECKOUT_LAG_MS, undefined, { signal });
    links = newLinks();
  }
  const kind = object?.object;
  const newer =
    run.waitsFor === "user" && isKind(kind) && isId(object?.id) ? await links.object(kind, object.id, true) : null;
  const fresh = await gather(newer ?? object, true);
  return { found: isDeepStrictEqual(fresh, clues) ? found : await settings.findUser(fresh), clues: fresh };
}

/** The id of a subscription that was made within the last minute, from itself or from its first invoice. */
function newSubscriptionOf(object: JsonObject | null): string | null {
  if (!object || Number(object.created) < Date.now() / 1000 - 60) return null;
  if (object.object === "subscription") return String(object.id);
  return object.billing_reason === "subscription_create" ? subscriptionOf(object) : null;
}

function waitForUser(run: ClaimedRun, { customerId }: UserClues): Decision {
  const { eventId, objectId } = run;
  const waitedMs = waitedFor(run, "user");
  const reason = `No user is known for ${customerId ?? objectId ?? eventId}.`;
  if (waitedMs >= DEAD_AFTER_MS) return new Decision("giveUp", `${reason} It has waited for three days.`);
  const about = [customerId, objectId].flatMap((id) => id ?? []);
  return waiting(run, { for: "user", about }, reason);
}

function isFound(found: FoundUser): found is string | number {
  return found !== null && found !== undefined && found !== false;
}

function asUserId(found: unknown): string {
  // A larger number has lost digits, and may be another user's id.
  const id = Number.isSafeInteger(found) || typeof found === "bigint" ? String(found) : found;
  const isText = typeof id === "string";
  if (isText && id.length <= MAX_ID_LENGTH && !NOT_AN_ID.test(id) && id === storable(id)) return id;
  // Any other value may be personal data.
  const shown = isText && NOT_AN_ID.test(id) ? `"${id}"` : typeof id === "number" ? id : `this ${typeof id}`;
  throw new InboxError(
    "invalid_user",
    `No user has the id ${shown}. findUser, or else client_reference_id, must give a whole number or a text of up to ` +
      `${MAX_ID_LENGTH} characters. findUser can also return null for "not yet", or false for "not ours".`,
  );
}

/** The email is only one clue of several. A restricted key may not read customers, and an account is not one. */
function noneIfRefused(error: unknown): null {
  if ([400, 403].includes(Number(at(error, "statusCode")))) return null;
  throw error;
}
