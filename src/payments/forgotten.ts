import type { Services } from "../app/services.js";
import { readEnvelope } from "../events/envelope.js";
import { routeOfFollower, type Follower } from "../routing/refreshes.js";
import { PAYMENT_RULES, type PaymentKind } from "../stripe/payment-rules.js";
import { at, isObject } from "../util/json.js";
import { recoveredBodies } from "./forgotten.sql.js";
import { takenBackBy, type Cause } from "./movements.js";

// A restore of the inbox's database does not undo what a remote handler has sent, and leaves no sign of itself.

/** Whether a remote handler may have had this payment, whatever is stored. */
export async function mayBeForgotten(
  services: Services,
  account: string | null,
  { kind, paidAt }: { kind: PaymentKind; paidAt: number },
): Promise<boolean> {
  const history = await services.ready();
  return remoteFollowers(services, kind, account).some(
    (follower) => paidAt >= history.earliestSecond(routeOfFollower(follower, { kind, account })),
  );
}

/** What a remote handler may have been told that this cause took back, before it was reversed. */
export async function forgottenAmount(
  services: Services,
  account: string | null,
  { kind, object, takesBack }: Cause,
): Promise<number | undefined> {
  const isReversed = takesBack === 0 && !PAYMENT_RULES[kind].isPaid(object);
  if (!isReversed || remoteFollowers(services, kind, account).length === 0) return undefined;
  const snapshots = (await recoveredBodies(services.db, String(object.id))).map((body) =>
    at(readEnvelope(body)?.event, "data", "object"),
  );
  const paid = snapshots.filter(isObject).find(PAYMENT_RULES[kind].isPaid);
  return (paid && takenBackBy(paid)) || undefined;
}

function remoteFollowers({ registry }: Services, kind: PaymentKind, account: string | null): Follower[] {
  return registry.paymentFollowers(kind, account).filter(({ handler }) => at(registry.handlers.get(handler), "remote"));
}
