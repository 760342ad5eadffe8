import Stripe from "stripe";
import type { Envelope } from "../events/envelope.js";
import type { Occurrence } from "../monitor/alerts.js";
import type { Services } from "../services.js";
import { writeFact } from "../store/facts.js";
import { releaseOf, SDK_RELEASE } from "../stripe/versions.js";

/** Alerts on what an event shows about the set-up. Each alert is sent once, across processes. */
export class Notices {
  readonly #noticed = new Set<string>();

  constructor(private readonly services: Services) {}

  async check(envelope: Envelope): Promise<void> {
    const { id: eventId, apiVersion, account } = envelope;
    if (apiVersion && releaseOf(apiVersion) !== SDK_RELEASE) {
      await this.#once(`api version ${releaseOf(apiVersion)}`, SDK_RELEASE, {
        kind: "api_version",
        eventId,
        message:
          `Events arrive in API version ${apiVersion}, and the SDK's types describe ${Stripe.API_VERSION}. ` +
          "Fields of event.data.object may be elsewhere than the types say. Use current(), or an endpoint of the SDK's version.",
      });
    }
    for (const handler of this.services.registry.undecidedFor(envelope)) {
      await this.#once(`accounts of ${handler}`, "undecided", {
        kind: "connected_event_ignored",
        handler,
        eventId,
        message:
          `"${handler}" does not get the events of connected accounts, such as ${account}. If it should, give it the option ` +
          `accounts: "connected" or "all", and run \`stripe-inbox replay --handler ${handler} --since ${Math.floor(Date.now() / 1000) - 60}\`.`,
      });
    }
  }

  async #once(fact: string, value: string, alert: Occurrence): Promise<void> {
    if (this.#noticed.has(fact)) return;
    this.#noticed.add(fact);
    const { db, monitor } = this.services;
    if (await writeFact(db, fact, value).catch(() => true)) void monitor.alerts.send(alert);
  }
}
