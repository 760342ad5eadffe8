import type { Services } from "../app/services.js";
import { writeFact } from "../db/facts.sql.js";
import type { Envelope } from "../events/envelope.js";
import type { Occurrence } from "../monitor/alerts.js";
import { undecidedFor } from "../routing/runs-for-event.js";
import { releaseOf, SDK_RELEASE, SDK_VERSION } from "../stripe/versions.js";

/** A fact about the set-up, and the alert to send when it is new. */
export interface Notice {
  fact: string;
  value: string;
  alert?: Occurrence;
}

/** The fact that says when a process with several secrets first verified an event of this version's release. */
export function verifiedFact(apiVersion: string): string {
  return `verified ${releaseOf(apiVersion)}`;
}

/** What an event shows about the set-up. */
export function noticesAbout({ settings, registry }: Services, envelope: Envelope): Notice[] {
  const notices: Notice[] = [];
  const { id: eventId, apiVersion, account } = envelope;
  if (apiVersion && releaseOf(apiVersion) !== SDK_RELEASE) {
    notices.push({
      fact: `api version ${releaseOf(apiVersion)}`,
      value: SDK_RELEASE,
      alert: {
        kind: "api_version",
        eventId,
        message:
          `Events arrive in API version ${apiVersion}, and the SDK's types describe ${SDK_VERSION}. ` +
          "Fields of event.data.object may be elsewhere than the types say. " +
          "Use current(), or replace the endpoint with `stripe-inbox endpoint`.",
      },
    });
  }
  if (apiVersion && settings.secrets.length > 1)
    notices.push({ fact: verifiedFact(apiVersion), value: String(Date.now()) });
  for (const handler of undecidedFor(registry, envelope)) {
    notices.push({
      fact: `accounts of ${handler}`,
      value: "undecided",
      alert: {
        kind: "connected_event_ignored",
        handler,
        eventId,
        message:
          `"${handler}" does not get the events of connected accounts, such as ${account}. ` +
          'If it should, give it the option accounts: "connected" or "all", and run ' +
          `\`stripe-inbox replay --handler ${handler} --since ${Math.floor(Date.now() / 1000) - 60}\`.`,
      },
    });
  }
  return notices;
}

/** Only the process that is first to record a fact alerts. */
export async function recordNotice({ db, monitor, host }: Services, { fact, value, alert }: Notice): Promise<void> {
  if (host.memory.noticed.has(fact)) return;
  host.memory.noticed.add(fact);
  if ((await writeFact(db, fact, value).catch(() => true)) && alert) monitor.alerts.raise(alert, fact);
}
