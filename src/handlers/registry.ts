import { referenceAt, type Envelope } from "../events/envelope.js";
import type { Logger } from "../monitor/logger.js";
import type { NewRun } from "../store/events.js";
import { isIdOf, isKind, KINDS, type Kind } from "../stripe/kinds.js";
import { isDeletable } from "../stripe/paths.js";
import { at } from "../util/json.js";
import { runFor } from "./event-run.js";
import type { Handler } from "./handler.js";
import { REFRESH, refreshRun, type Follow } from "./refreshes.js";

/** The events of one change come in a burst. A refresh waits this long, so that they share a read. */
const GATHER_MS = 300;

/** The handlers of this code, and the runs that an event gets from them. */
export class Registry {
  readonly handlers: ReadonlyMap<string, Handler>;
  readonly mirrored: ReadonlySet<Kind>;
  /** The events that each handler needs, the refresh included. Whatever follows the copy is served by either format. */
  readonly patterns = new Map<string, string[]>();

  constructor(
    handlers: Record<string, Handler>,
    mirror: readonly Kind[],
    private readonly log: Logger,
  ) {
    this.handlers = new Map(Object.entries(handlers));
    this.mirrored = new Set([
      ...mirror,
      ...Object.values(handlers).flatMap((handler) => (handler.trigger === "event" ? [] : handler.kind)),
    ]);
    for (const [name, handler] of this.handlers)
      this.patterns.set(name, handler.trigger === "event" ? handler.patterns : eventsOf(handler.kind));
    if (this.mirrored.size > 0) this.patterns.set(REFRESH, [...this.mirrored].flatMap(eventsOf));
  }

  runsFor(envelope: Envelope, body: string, applies: (handler: string) => boolean = () => true): NewRun[] {
    const runs: NewRun[] = [];
    for (const [name, handler] of this.handlers) {
      const run = handler.trigger === "event" && applies(name) && runFor(name, handler, envelope, body, this.log);
      if (run) runs.push(run);
    }

    const { account, type, event } = envelope;
    const changed = [{ kind: envelope.kind, id: envelope.objectId }];
    // A dispute changes its charge, and no snapshot event of the charge says so.
    if (type === "charge.dispute.created")
      changed.push({ kind: "charge", id: referenceAt(at(event, "data", "object"), "charge") });

    for (const { kind, id } of changed) {
      if (!isKind(kind) || !this.mirrored.has(kind) || !isIdOf(kind, id) || !applies(REFRESH)) continue;
      const follows = this.follows(kind).filter(({ handler }) => applies(handler));
      const gone = isDeletable(kind) && type.replace(/^v1\./, "") === `${kind}.deleted`;
      runs.push({ ...refreshRun({ kind, id, account }, follows, gone), delayMs: GATHER_MS });
    }
    return runs;
  }

  follows(kind: Kind): Follow[] {
    return [...this.handlers].flatMap(([name, handler]) =>
      handler.trigger !== "event" && handler.kind === kind ? { handler: name, trigger: handler.trigger } : [],
    );
  }
}

function eventsOf(kind: Kind): string[] {
  const own = KINDS[kind].events.flatMap((type) => [type, `v1.${type}`]);
  return kind === "charge" ? [...own, "charge.dispute.created", "v1.charge.disputed"] : own;
}
