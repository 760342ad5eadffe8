import type { Envelope } from "../events/envelope.js";
import { defaultLane } from "../events/lanes.js";
import { matches } from "../events/patterns.js";
import type { Logger } from "../monitor/logger.js";
import type { NewRun } from "../store/events.js";
import { describeError } from "../util/text.js";
import type { EventHandler } from "./on.js";

/** The run that an `on` handler gets for an event, if the event is one of its own. */
export function runFor(
  name: string,
  handler: EventHandler,
  envelope: Envelope,
  body: string,
  log: Logger,
): NewRun | null {
  if (!matches(handler.patterns, envelope)) return null;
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
  // Having no lane is having a lane of one's own.
  return { handler: name, lane: lane === null ? `alone ${name} ${envelope.id}` : `lane ${lane}` };
}
