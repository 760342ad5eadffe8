import type { Services } from "../app/services.js";
import { objectsOf } from "../copy/objects.js";
import { alertIfRefundedFirst, awaitPurchase } from "../payments/purchase.js";
import { userFinder } from "../payments/user.js";
import { Decision } from "../queue/outcomes.js";
import type { PaymentHandler } from "../routing/on-payment.js";
import type { CallHandler } from "../steps/perform.js";
import { PAYMENT_RULES } from "../stripe/payment-rules.js";
import { at } from "../util/json.js";
import { copyForRun } from "./copy-for-run.js";

const FIRST_SIGHT =
  "It was paid after the inbox's last sign of life, and before this handler was first seen, or in the time of 0.1.0. " +
  "Nobody knows whether it has been handled. If it should be, retry it, and if not, dismiss it. " +
  'The handler\'s option "since" answers for all such payments.';

export function callPaymentHandler(services: Services, name: string, handler: PaymentHandler): CallHandler {
  const userFor = userFinder(services);
  const rule = PAYMENT_RULES[handler.kind];
  return async (run, context, control) => {
    const { decide, whenFinished } = control;
    if (run.task?.unsure && !run.answers?.first_sight)
      decide(new Decision("ask", FIRST_SIGHT, 0, { question: "first_sight" }));
    const { target, copy } = await copyForRun(services, name, run, decide);
    const { data } = copy;

    const moneyBack = rule.direction === "back";
    if (moneyBack && !run.steps && !rule.isPaid(data))
      context.skip(`Its status has become "${String(data.status)}" while the run waited.`);
    const purchase = moneyBack && { purchase: await awaitPurchase(services, run, data, context.signal, decide) };
    if (!moneyBack) whenFinished(() => alertIfRefundedFirst(services, run, target.id));

    const user = await userFor(run, context, control, async () => data);
    const lineItems = handler.kind === "checkout.session" && { lineItems: at(data, "line_items", "data") ?? [] };
    const objects = objectsOf(services, run.account);
    return handler.handle(Object.assign(context, { objects, user, [rule.name]: data }, lineItems, purchase));
  };
}
