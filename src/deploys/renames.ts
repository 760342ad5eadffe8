import { readEnvelope } from "../events/envelope.js";
import { eventsAboutPayment, PAYMENT_KINDS, PAYMENT_RULES } from "../stripe/payment-rules.js";
import type { Services } from "../app/services.js";
import { checkRename, type SamePayment } from "./renames.sql.js";
import type { ClaimedRun } from "../queue/run.js";
import { snapshotTypeOf } from "../stripe/kinds.js";
import type { CallHandler } from "../steps/perform.js";

/**
 * Skips a run whose event or payment was taken by a handler that this code lacks: ours may be its new name. It is
 * decided just before the handler first starts, so it holds however the two runs were queued.
 */
export function unlessRenamed({ db, registry, monitor, ready }: Services, execute: CallHandler): CallHandler {
  return async (run, context, control) => {
    // A payment can come up again at any time, so its handlers always look.
    const due = !run.renameChecked && (run.mayBeRenamed || isPaymentRun(run));
    const other = due && (await checkRename(db, run, registry.set.id, samePaymentAs(run)));
    if (!other) return execute(run, context, control);

    const { handler, eventId } = run;
    const reason = `"${other}" took it in other code, and may be the same handler.`;
    const sinceSeconds = (await ready()).lastAdded(handler);
    monitor.counters.attempt(handler, REPLACED);
    monitor.alerts.raise({
      kind: "handler_replaced",
      handler,
      eventId: eventId ?? undefined,
      message: `A run of "${handler}" was skipped: ${reason} If it is not, run \`stripe-inbox replay --handler ${handler} --since ${sinceSeconds} --not-renamed\`.`,
    });
    return context.skip(`${reason} If it is not, use replay.`);
  };
}

/** What such a run is counted under, beside `skipped`. */
export const REPLACED = "replaced";

function isPaymentRun({ task }: ClaimedRun): boolean {
  return task !== null && typeof task.version !== "number";
}

function samePaymentAs(run: ClaimedRun): SamePayment | null {
  const envelope = run.task ? null : readEnvelope(run.body ?? "");
  const kind = isPaymentRun(run)
    ? PAYMENT_KINDS.find((one) => one === run.task?.kind)
    : PAYMENT_KINDS.findLast((one) => eventsAboutPayment(one).includes(envelope?.type ?? ""));
  if (!kind) return null;

  const { direction } = PAYMENT_RULES[kind];
  const kinds = direction === "in" ? PAYMENT_KINDS.filter((one) => PAYMENT_RULES[one].direction === "in") : [kind];
  const types = kinds.flatMap(eventsAboutPayment);
  const ownKind = envelope?.kind ?? kind;
  const ownTypes = types.filter((type) =>
    snapshotTypeOf(type)
      .replace(/^charge\.(?=refund\.|dispute\.)/, "")
      .startsWith(`${ownKind}.`),
  );
  return { kind: ownKind, kinds, types, ownTypes, onlyOnce: direction === "in" };
}
