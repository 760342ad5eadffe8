import type { Services } from "../app/services.js";
import { readEnvelope } from "../events/envelope.js";
import { moveToPayersLane } from "../payments/lane.js";
import { userFinder } from "../payments/user.js";
import type { EventContext, EventHandler } from "../routing/on.js";
import type { CallHandler } from "../steps/perform.js";
import { asTyped, fetchCurrent } from "../stripe/objects.js";
import { at, isObject, type JsonObject } from "../util/json.js";

export function callEventHandler(services: Services, handler: EventHandler): CallHandler {
  const userFor = userFinder(services);
  return async (run, context, control) => {
    const { body, account } = run;
    if (body === null) return context.giveUp("Its event is gone.");
    const event = JSON.parse(body);
    const snapshot = at(event, "data", "object");
    if (handler.lane === undefined && !run.inCustomerLane)
      await moveToPayersLane(services, run, snapshot, control.decide);

    const fetchNow = async (): Promise<JsonObject | null> => {
      const envelope = readEnvelope(body);
      return (
        envelope && fetchCurrent(services.reader, envelope, { account, patienceMs: 30_000, signal: context.signal })
      );
    };
    const current: EventContext["current"] = () => fetchNow().then((object) => object && asTyped(object));
    const user = await userFor(run, context, control, async () => (isObject(snapshot) ? snapshot : fetchNow()));
    return handler.handle(Object.assign(context, { body, event, current, user }));
  };
}
