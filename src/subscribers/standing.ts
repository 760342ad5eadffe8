import type { Services } from "../app/services.js";
import type { PaymentLinks } from "../copy/links.js";
import { referenceAt } from "../events/envelope.js";
import { readPayment } from "../payments/record.sql.js";
import { asUserId, findUser, isFound } from "../payments/user.js";
import { asTyped } from "../stripe/objects.js";
import { InboxError } from "../util/errors.js";
import type { JsonObject } from "../util/json.js";
import { firstPaymentOf, hasEnded, isInGoodStanding, type FirstPayment } from "./access.js";
import type { Standing } from "./subscribers.sql.js";

/** Whose a subscription is. It keeps its last user while `findUser` finds none, and once it has ended. */
export async function ownerOf(
  services: Services,
  links: PaymentLinks,
  subscription: JsonObject,
  last?: Standing,
): Promise<Pick<Standing, "userId" | "ours">> {
  const { userId = null, ours = true } = last ?? {};
  if (hasEnded(subscription) && (userId !== null || !ours)) return { userId, ours };
  const { found } = await findUser(services, links, subscription);
  if (found === false) return { userId: null, ours: false };
  return { userId: isFound(found) ? asUserId(found) : userId, ours: true };
}

export async function accessOf(
  services: Services,
  links: PaymentLinks,
  subscription: JsonObject,
  last?: Standing,
): Promise<Pick<Standing, "access" | "firstPayment">> {
  const access = await passesRule(services, subscription);
  const known = last?.firstPayment ?? null;
  if (!access || services.settings.givesAccess || known === "paid") return { access, firstPayment: known };
  const firstPayment = await readFirstPayment(services, links, subscription);
  return { access: firstPayment !== "failed", firstPayment };
}

/** By `givesAccess`, or else by the status alone. */
export async function passesRule({ settings }: Pick<Services, "settings">, subscription: JsonObject): Promise<boolean> {
  if (!settings.givesAccess) return isInGoodStanding(subscription);
  const answer: unknown = await settings.givesAccess(asTyped(structuredClone(subscription)));
  // A missing `return` would end everybody's access.
  if (answer === undefined) throw new InboxError("invalid_option", "givesAccess must return true or false.");
  return Boolean(answer);
}

async function readFirstPayment(
  { db }: Services,
  links: PaymentLinks,
  subscription: JsonObject,
): Promise<FirstPayment> {
  // A trial's invoice is paid. If a later one fails, the status says so.
  if (subscription.trial_end) return "paid";
  const latest = referenceAt(subscription, "latest_invoice");
  if (latest && (await links.atHand("invoice", latest))?.status === "paid") return "paid";
  // A sign-up's payment is on record before its invoice has a copy.
  if (latest && (await readPayment(db, links.account, latest))) return "paid";
  return firstPaymentOf(await links.list("invoice", { subscription: String(subscription.id) }));
}
