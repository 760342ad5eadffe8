import { readEnvelope } from "../events/envelope.js";
import { paidEventsOf } from "../payments/rules.js";
import type { Services } from "../services.js";
import { checkRename, type SamePayment } from "../store/renames.js";
import type { ClaimedRun } from "../store/runs.js";
import type { Runner } from "./attempt.js";

/**
 * Skips a run whose event or payment was taken by a handler that this code lacks: ours may be its new name. It is
 * decided just before the handler first starts, so it holds however the two runs were queued.
 */
export function unlessRenamed({ db, registry, monitor }: Services, execute: Runner["execute"]): Runner["execute"] {
  return async (run, context) => {
    // A payment can come up again at any time, so its handlers always look.
    const due = !run.renameChecked && (run.mayBeRenamed || isPaymentRun(run));
    const other = due && (await checkRename(db, run, registry.set.id, paymentOf(run)));
    if (!other) return execute(run, context);

    const { handler, eventId } = run;
    const reason = `"${other}" took it in other code, and may be the same handler.`;
    monitor.counters.attempt(handler, REPLACED);
    monitor.alerts.raise({
      kind: "handler_replaced",
      handler,
      eventId: eventId ?? undefined,
      message: `A run of "${handler}" was skipped: ${reason} If it is not, run \`stripe-inbox replay --handler ${handler}\`.`,
    });
    return context.skip(`${reason} If it is not, use replay.`);
  };
}

/** What such a run is counted under, beside `skipped`. */
export const REPLACED = "replaced";

function isPaymentRun({ task }: ClaimedRun): boolean {
  return task !== null && typeof task.version !== "number";
}

function paymentOf(run: ClaimedRun): SamePayment | null {
  const envelope = run.task ? null : readEnvelope(run.body ?? "");
  const types = paidEventsOf(run.task?.kind ?? envelope?.kind);
  const aboutPayment = isPaymentRun(run) || types.includes(envelope?.type ?? "");
  return aboutPayment && run.objectId ? { objectId: run.objectId, types } : null;
}
