import Stripe from "stripe";
import type { Envelope } from "../events/envelope.js";
import type { Services } from "../services.js";
import { writeFact } from "../store/facts.js";

/** Versions that share a release name are compatible: `2026-12-16.endive` is `endive`. Older ones have only a date. */
export function releaseOf(apiVersion: string): string {
  return apiVersion.split(".")[1] ?? apiVersion;
}

export const SDK_RELEASE = releaseOf(Stripe.API_VERSION);

/** Alerts once, across processes, for each release that events come in and that the SDK's types do not describe. */
export function watchApiVersion({ db, monitor }: Services): (envelope: Envelope) => Promise<void> {
  const seen = new Set([SDK_RELEASE]);
  return async ({ apiVersion, id }) => {
    if (!apiVersion || seen.has(releaseOf(apiVersion))) return;
    seen.add(releaseOf(apiVersion));
    if (!(await writeFact(db, `api version ${releaseOf(apiVersion)}`, SDK_RELEASE).catch(() => true))) return;
    void monitor.alerts.send({
      kind: "api_version",
      message:
        `Events arrive in API version ${apiVersion}, and the SDK's types describe ${Stripe.API_VERSION}. ` +
        "Fields of event.data.object may be elsewhere than the types say. Use current(), or an endpoint of the SDK's version.",
      eventId: id,
    });
  };
}
