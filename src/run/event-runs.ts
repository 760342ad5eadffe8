import { readEnvelope } from "../events/envelope.js";
import type { EventContext, EventHandler } from "../handlers/on.js";
import type { Services } from "../services.js";
import { asTyped, fetchCurrent } from "../stripe/objects.js";
import type { Runner } from "./attempt.js";

export function executeEvent({ reader }: Services, handler: EventHandler): Runner["execute"] {
  return ({ body, account }, context) => {
    if (body === null) return context.giveUp("Its event is gone.");
    const current: EventContext["current"] = async () => {
      const envelope = readEnvelope(body);
      const object =
        envelope && (await fetchCurrent(reader, envelope, { account, patienceMs: 30_000, signal: context.signal }));
      return object && asTyped(object);
    };
    return handler.handle(Object.assign(context, { body, event: JSON.parse(body), current }));
  };
}
