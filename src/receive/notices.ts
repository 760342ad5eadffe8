import Stripe from "stripe";
import type { Envelope } from "../events/envelope.js";
import type { Occurrence } from "../monitor/alerts.js";
import type { Services } from "../services.js";
import { writeFact } from "../store/facts.js";
import { releaseOf, SDK_RELEASE } from "../stripe/versions.js";

/** An alert, and the fact that remembers it. */
export type Notice = Occurrence & { fact: string; value: string };

/** Alerts on what an event shows about the set-up. Each alert is sent once, across processes. */
export class Notices {
  readonly #noticed = new Set<string>();

  constructor(private readonly services: Services) {}

  about(envelope: Envelope): Notice[] {
    const notices: Notice[] = [];
    const { id: eventId, apiVersion, account } = envelope;
    if (apiVersion && releaseOf(apiVersion) !== SDK_RELEASE) {
      notices.push({
        fact: `api version ${releaseOf(apiVersion)}`,
        value: SDK_RELEASE,
        kind: "api_version",
        eventId,
        message:
          `Events arrive in API version ${apiVersion}, and the SDK's types describe ${Stripe.API_VERSION}. ` +
          "Fields of event.data.object may be elsewhere than the types say. Use current(), or an endpoint of the SDK's version.",
      });
    }
    for (const handler of this.services.registry.undecidedFor(envelope)) {
      notices.push({
        fact: `accounts of ${handler}`,
        value: "undecided",
        kind: "connected_event_ignored",
        handler,
        eventId,
        message:
          `"${handler}" does not get the events of connected accounts, such as ${account}. If it should, give it the option ` +
          `accounts: "connected" or "all", and run \`stripe-inbox replay --handler ${handler} --since ${Math.floor(Date.now() / 1000) - 60}\`.`,
      });
    }
    return notices;
  }

  async sendOnce({ fact, value, ...alert }: Notice): Promise<void> {
    if (this.#noticed.has(fact)) return;
    this.#noticed.add(fact);
    const { db, monitor } = this.services;
    if (await writeFact(db, fact, value).catch(() => true)) void monitor.alerts.send(alert);
  }
}
