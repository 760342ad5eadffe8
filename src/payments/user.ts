import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { Services } from "../app/services.js";
import { CHECKOUT_LAG_MS, PaymentLinks, subscriptionOf } from "../copy/links.js";
import { emailOf, referenceAt } from "../events/envelope.js";
import { Decision, waitedFor, waiting } from "../queue/outcomes.js";
import type { ClaimedRun } from "../queue/run.js";
import { openTransaction } from "../queue/scope.js";
import type { FoundUser, RunContext, UserClues } from "../routing/context.js";
import type { AttemptControl, BaseContext } from "../steps/perform.js";
import { isId, isKind, KINDS } from "../stripe/kinds.js";
import { isRefused } from "../stripe/refusals.js";
import { InboxError, RateLimited } from "../util/errors.js";
import { at, type JsonObject } from "../util/json.js";
import { storable } from "../util/text.js";
import { cluesOf } from "./clues.js";
import { lookInPlaces } from "./places.js";

const DEAD_AFTER_MS = 3 * 24 * 3600_000;
const MAX_ID_LENGTH = 512;
/** What JavaScript makes of a missing or wrong value that is turned into text. */
const NOT_AN_ID = /^\s*((undefined|null|NaN|-?Infinity|\[object \w+\])\s*)?$/;

interface Answer {
  found: FoundUser;
  clues: UserClues;
  /** Nobody is found, and waiting would not change that. */
  isNobody?: boolean;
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
    const read = { account: run.account, patienceMs: 30_000, signal: context.signal };
    const newLinks = (): PaymentLinks => new PaymentLinks(services, read);
    let object: JsonObject | null = null;
    let answer: Promise<Answer> | undefined;
    const ask = (): Promise<Answer> =>
      (answer ??= load().then((loaded) => {
        object = loaded;
        return findUser(services, newLinks(), object, run.waitsFor === "user");
      }));
    if (asksInTransaction && !run.userId) await ask().catch(() => {});

    const find = async (optional: boolean): Promise<string | null> => {
      // The transaction holds the only connection. From now on, this handler's user is found before it starts.
      if (!answer && services.db.shared && openTransaction()) {
        asksInTransaction = true;
        decide(new Decision("defer", "The user is needed inside a transaction."));
      }
      const asked = optional
        ? ask().then((first) => orNobody(services, newLinks(), object, first, run.attempts > 1))
        : ask();
      const { found, clues, isNobody } = await asked.catch((error: unknown) =>
        error instanceof RateLimited
          ? decide(new Decision("defer", error.message, error.waitMs, { blockedBy: "budget" }))
          : Promise.reject(error),
      );
      if (found === false) return decide(new Decision("skip", "findUser says that it is not ours."));
      if (isFound(found)) return asUserId(found);
      return isNobody ? null : decide(waitForUser(run, clues.customerId));
    };
    function findOnce(options?: { optional?: false }): Promise<string>;
    function findOnce(options: { optional?: boolean }): Promise<string | null>;
    function findOnce(options?: { optional?: boolean }): Promise<string | null> {
      return user(() => find(options?.optional === true));
    }
    return findOnce;
  };
}

/** Checkout makes a subscription, and takes its money, before it names it. Until then, "nobody" is not known. */
async function orNobody(
  services: Services,
  links: PaymentLinks,
  object: JsonObject | null,
  first: Answer,
  isRetry: boolean,
): Promise<Answer> {
  if (isFound(first.found) || first.found === false) return first;
  const signUp = signUpOf(object);
  if (!signUp && !isRetry) return { ...first, isNobody: true };
  if (signUp && (await links.awaitsCheckout(signUp, first.clues.customerId, "all"))) return first;
  // Its session may have completed since the first look, or a person may have added what was missing.
  return { isNobody: true, ...(await findUser(services, links.again(), object, isRetry)) };
}

/** Asks with what is at hand. If that finds nobody, it asks again with what Stripe has now. */
export async function findUser(
  services: Services,
  given: PaymentLinks,
  subject: JsonObject | null,
  hasWaited = false,
): Promise<Answer> {
  const { findUser: how } = services.settings;
  let links = given;
  const ask = async (clues: UserClues): Promise<FoundUser> =>
    typeof how === "function" ? how(clues) : lookInPlaces(how ?? [], clues, (id) => links.object("customer", id));
  const gather = async (about: JsonObject | null, fresh: boolean): Promise<UserClues> => {
    const clues = { ...(await cluesOf(links, about, fresh)), account: links.account };
    const { customerId, email } = clues;
    if (!(typeof how === "function" || how?.includes("email")) || email || !customerId) return clues;
    return { ...clues, email: emailOf(await links.object("customer", customerId).catch(noneIfRefused)) };
  };

  const object = typeof how === "function" ? await withAllLines(links, subject) : subject;
  const clues = await gather(object, false);
  if (!how) return { found: clues.reference, clues };
  // Without its Checkout Session, findUser could fall back on the customer, and find another of their teams.
  const unnamed = clues.reference === null && Number(object?.created) >= Date.now() / 1000 - 60 && signUpOf(object);
  if (unnamed && clues.customerId && (await links.awaitsCheckout(unnamed, clues.customerId, "own")))
    return { found: null, clues, isNobody: false };
  const found = await ask(clues);
  if (isFound(found)) return { found, clues };

  const justMade = Number(object?.created) * 1000 > Date.now() - 5 * CHECKOUT_LAG_MS;
  if (found === false && unnamed && justMade) {
    await sleep(CHECKOUT_LAG_MS, undefined, { signal: links.read.signal });
    links = links.again();
  }
  const kind = object?.object;
  const newer = hasWaited && isKind(kind) && isId(object?.id) ? await links.object(kind, object.id, true) : null;
  const fresh = await gather(newer ?? object, true);
  // Checkout puts `payment_intent_data.metadata` on the PaymentIntent alone.
  const intentId = kind === "checkout.session" && referenceAt(object, "payment_intent");
  if (intentId && typeof how !== "function" && how.some((place) => place.startsWith("metadata.")))
    fresh.metadata = { ...Object((await links.intent(intentId).catch(noneIfRefused))?.metadata), ...fresh.metadata };
  return { found: isDeepStrictEqual(fresh, clues) ? found : await ask(fresh), clues: fresh };
}

/** An event's snapshot has only the first lines, or none. With too few prices, `findUser` could say "not ours". */
async function withAllLines(links: PaymentLinks, object: JsonObject | null): Promise<JsonObject | null> {
  const kind = object?.object;
  const field = isKind(kind) ? KINDS[kind].embedded?.field : undefined;
  if (!object || !isKind(kind) || !field || !isId(object.id)) return object;
  const isWhole =
    kind === "checkout.session" ? object[field] && !at(object, field, "has_more") : !at(object, field, "has_more");
  if (isWhole || object.mode === "setup") return object;
  return { ...object, [field]: (await links.object(kind, object.id).catch(noneIfRefused))?.[field] ?? object[field] };
}

/** A subscription, or as much of it as its first invoice tells. */
function signUpOf(object: JsonObject | null): JsonObject | null {
  if (object?.object === "subscription") return object;
  const id = object?.billing_reason === "subscription_create" && subscriptionOf(object);
  return id ? { ...object, id, object: "subscription" } : null;
}

export function waitForUser(run: ClaimedRun, customerId: string | null): Decision {
  const { eventId, objectId } = run;
  const waitedMs = waitedFor(run, "user");
  const reason = `No user is known for ${customerId ?? objectId ?? eventId}.`;
  if (waitedMs >= DEAD_AFTER_MS) return new Decision("giveUp", `${reason} It has waited for three days.`);
  const about = [customerId, objectId].flatMap((id) => id ?? []);
  return waiting(run, { for: "user", about }, reason);
}

export function isFound(found: FoundUser): found is string | number {
  return found !== null && found !== undefined && found !== false;
}

export function asUserId(found: unknown): string {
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
  if (isRefused(error)) return null;
  throw error;
}
