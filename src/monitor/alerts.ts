import { within } from "../util/async.js";
import { describeError } from "../util/text.js";
import type { Logger } from "./logger.js";

export type AlertKind =
  | "handler_failed"
  | "run_dead"
  | "error_caught"
  | "signature_rejected"
  | "mode_mismatch"
  | "store_unavailable"
  | "backlog_stale"
  | "unknown_handler"
  | "handler_replaced"
  | "handler_returned"
  | "chore_failed"
  | "user_unknown"
  | "payment_missed"
  | "refunded_first"
  | "connected_event_ignored"
  | "events_recovered"
  | "recovery_gap"
  | "recovery_failed"
  | "account_revoked"
  | "api_version"
  | "needs_attention";

export interface Alert {
  kind: AlertKind;
  /** What happened and what to do. It holds no payload, no secret and no text from a handler's error. */
  message: string;
  /** How many occurrences this alert stands for. */
  count: number;
  mode: "live" | "test";
  handler?: string;
  eventId?: string;
  /** Where the dashboard shows it, if `dashboardUrl` is known. */
  url?: string;
  /** What the handler threw. It holds whatever you put in it. The error trackers get it, and Slack does not. */
  error?: unknown;
}

export type OnAlert = (alert: Alert) => unknown;
export type Occurrence = Omit<Alert, "mode" | "count" | "url"> & { count?: number };

/** After an alert, news with the same cause is held for this long, and then sent as one. */
export const HOLD_MS = 5 * 60_000;
const SEND_TIMEOUT_MS = 10_000;

/** By kind and cause, the alerts that were raised lately, and what has been held since. */
export type AlertMemory = Map<string, { until: number; count: number; held?: Occurrence }>;

/** Takes alerts to the log and to `onAlert`. It needs no database. */
export class Alerts {
  /** By handler, what was thrown when a run last died in this process. The database keeps only its text. */
  readonly thrownAtDeath = new Map<string, unknown>();
  readonly #sending = new Set<Promise<unknown>>();

  constructor(
    private readonly to: { onAlert: OnAlert[]; log: Logger; mode: Alert["mode"] },
    public dashboardUrl: string | undefined,
    private readonly memory: AlertMemory = new Map(),
  ) {}

  /** For something that has happened. A state that lasts needs a rule in `health/rules.ts` instead. */
  raise(occurrence: Occurrence, cause = occurrence.handler ?? ""): void {
    const key = `${occurrence.kind} ${cause}`;
    const recent = this.memory.get(key);
    if (!recent) return this.#sendAndHold(key, occurrence);
    recent.held = occurrence;
    recent.count += occurrence.count ?? 1;
  }

  /** For the outbox. Resolves to whether every `onAlert` took it. One that throws or hangs harms nothing. */
  async send({ count = 1, ...occurrence }: Occurrence): Promise<boolean> {
    const { onAlert, log, mode } = this.to;
    const alert: Alert = { ...occurrence, count, mode, url: this.#urlOf(occurrence, count) };
    log.error(
      { alert: alert.kind, count, handler: alert.handler, event: alert.eventId, url: alert.url },
      alert.message,
    );

    const sending = Promise.all(
      onAlert.map(async (receiver) => {
        try {
          await within(SEND_TIMEOUT_MS, "onAlert", Promise.resolve(receiver(alert)));
          return true;
        } catch (error) {
          log.error({ alert: alert.kind }, `onAlert failed: ${describeError(error)}`);
          return false;
        }
      }),
    );
    this.#sending.add(sending);
    const taken = await sending;
    this.#sending.delete(sending);
    return taken.every(Boolean);
  }

  /** Sends what is held until this time. Where no timer outlives its request, the next request calls it. */
  release(time: number): void {
    for (const [key, { until, held, count }] of Array.from(this.memory)) {
      if (until > time) continue;
      this.memory.delete(key);
      if (!held) continue;
      const message = count > 1 ? `${held.message} (${count} like this since the last alert.)` : held.message;
      this.#sendAndHold(key, { ...held, message, count });
    }
  }

  async sent(): Promise<void> {
    await Promise.all(this.#sending);
  }

  #urlOf({ kind, eventId }: Occurrence, count: number): string | undefined {
    const ofRuns = kind === "handler_failed" || kind === "run_dead";
    const page = eventId && count === 1 ? `/events/${encodeURIComponent(eventId)}` : ofRuns ? "/failures" : "";
    return this.dashboardUrl && this.dashboardUrl.replace(/\/+$/, "") + page;
  }

  #sendAndHold(key: string, occurrence: Occurrence): void {
    const until = Date.now() + HOLD_MS;
    this.memory.set(key, { count: 0, until });
    setTimeout(() => this.release(until), HOLD_MS).unref();
    void this.send(occurrence);
  }
}
