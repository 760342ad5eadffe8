import { defaultLane, type Envelope } from "../events/envelope.js";
import type { Logger } from "../monitor/logger.js";
import { describeError } from "../util/text.js";
import type { EventHandler } from "./on.js";

/** The lane of an `on` handler's run for this event. */
export function laneFor(name: string, handler: EventHandler, envelope: Envelope, body: string, log: Logger): string {
  let lane = handler.lane === false ? null : defaultLane(envelope);
  if (handler.lane) {
    try {
      lane = handler.lane(JSON.parse(body)) ?? null;
    } catch (error) {
      log.error(
        { handler: name, event: envelope.id },
        `The lane function of ${name} threw, so the default lane is used: ${describeError(error)}`,
      );
    }
  }
  // A run with no lane gets one of its own.
  return lane === null ? `alone ${name} ${envelope.id}` : `lane ${lane}`;
}
