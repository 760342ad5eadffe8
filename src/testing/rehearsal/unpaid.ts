import { inspect, isDeepStrictEqual } from "node:util";
import { readEnvelope } from "../../events/envelope.js";
import { at, isObject } from "../../util/json.js";
import type { FakeEvent } from "../fake/render.js";
import { isCompletion, playTrial, type Script, type Trial } from "./trial.js";

/*
 * Fulfilling an unpaid order is wrong in the clean run too, so no mishap can show it. It shows in that the Checkout
 * Session changes what is observed, and that whether it is paid does not.
 */

const objectIdOf = (event: FakeEvent): string | null => readEnvelope(JSON.stringify(event))?.objectId ?? null;

/**
 * The trial in which a Checkout Session of the scenario stays unpaid and is treated as paid, and the one without it.
 */
export async function findUnpaidFulfilment(
  script: Script,
  clean: Trial,
): Promise<{ unpaid: Trial; without: Trial } | null> {
  for (const id of new Set(clean.unpaidSessions)) {
    let neverPaid = false;
    const play = (as: "unpaid" | "paid" | "absent"): Promise<Trial> =>
      playTrial(script, [], (event, stripe) => {
        if (objectIdOf(event) !== id) return event;
        const account = readEnvelope(JSON.stringify(event))?.account ?? undefined;
        if (as === "unpaid")
          neverPaid = stripe.get(id, { account }).payment_status === "unpaid" && (neverPaid || isCompletion(event));
        if (as === "absent" || !isCompletion(event)) return null;
        if (as === "unpaid") return event;

        stripe.update(id, { payment_status: "paid" }, { event: false, account });
        const snapshot = at(event, "data", "object");
        if (isObject(snapshot)) snapshot.payment_status = "paid";
        return event;
      });

    const unpaid = await play("unpaid");
    if (!neverPaid || !treatedAlike(unpaid, await play("paid"))) continue;
    const without = await play("absent");
    if (!isDeepStrictEqual(unpaid.observed, without.observed)) return { unpaid, without };
  }
  return null;
}

/** Writing down which it is makes no difference, if the same outside effects follow. */
function treatedAlike(unpaid: Trial, paid: Trial): boolean {
  if (isDeepStrictEqual(unpaid.observed, paid.observed)) return true;
  const steps = ({ points }: Trial): string[] =>
    points.flatMap(({ handler, moment }) => (moment.startsWith("after step") ? `${handler} ${moment}` : []));
  const blind = ({ observed }: Trial): string =>
    inspect(observed, { depth: null, breakLength: Infinity }).replaceAll("'unpaid'", "'paid'");
  return steps(unpaid).length > 0 && isDeepStrictEqual(steps(unpaid), steps(paid)) && blind(unpaid) === blind(paid);
}
