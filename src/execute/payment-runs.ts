import type { Services } from "../app/services.js";
import { PaymentLinks } from "../copy/links.js";
import { objectsOf } from "../copy/objects.js";
import { followWithMovements } from "../payments/fate.js";
import { isRecord } from "../payments/follow.js";
import { boughtNothing, noticeBoughtNothing } from "../payments/notices.js";
import { paymentOfRecord } from "../payments/record.js";
import { userFinder } from "../payments/user.js";
import { Decision } from "../queue/outcomes.js";
import { goesIn, type PaymentHandler } from "../routing/on-payment.js";
import type { CallHandler } from "../steps/perform.js";
import { ifForbidden } from "../stripe/refusals.js";
import { InboxError } from "../util/errors.js";
import { describeError } from "../util/text.js";
import { prepareMovement, prepareObject, preparePayment } from "./prepare-payment.js";

const FIRST_SIGHT =
  "It was paid after the inbox's last sign of life, and before this handler was first seen, or in the time of 0.1.0. " +
  "Nobody knows whether it has been handled. If it should be, retry it, and if not, dismiss it. " +
  'The handler\'s option "since" answers for all such payments.';

export function callPaymentHandler(services: Services, name: string, handler: PaymentHandler): CallHandler {
  const userFor = userFinder(services);
  const prepare = !handler.whole ? prepareObject : goesIn(handler) ? preparePayment : prepareMovement;
  return async (run, context, control) => {
    const { account } = run;
    if (run.task?.unsure && !run.answers?.first_sight)
      control.decide(new Decision("ask", FIRST_SIGHT, 0, { question: "first_sight" }));
    const links = new PaymentLinks(services, { account, patienceMs: 30_000, signal: context.signal });
    const { record, given, subject } = await prepare({ services, name, run, context, control, links });
    const user = await userFor(run, context, control, subject);
    const whole = Object.assign(context, given, { objects: objectsOf(services, account), user });

    if (!isRecord(record)) {
      const why = typeof record === "string" ? "It is not complete at Stripe." : describeError(record.unreadable);
      const get = (): never => {
        throw new InboxError("not_fetchable", `The payment of ${run.objectId} cannot be read. ${why}`);
      };
      return handler.handle(
        Object.defineProperty(Object.assign(whole, { payment: Object() }), "payment", { get, enumerable: false }),
      );
    }

    const payment = paymentOfRecord(record);
    const isInVain = run.kind === "invoice" && (await boughtNothing(links, payment).catch(ifForbidden(false)));
    if (goesIn(handler))
      control.whenFinished(async (done) => {
        if (done && isInVain) await noticeBoughtNothing(services, account, paymentOfRecord(record));
        if (done && record.movements.length > 0) await followWithMovements(services, run, record);
      });
    return handler.handle(Object.assign(whole, { payment }));
  };
}
