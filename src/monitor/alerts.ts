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
  /** What the handler threw. */
  error?: unknown;
}

export type OnAlert = (alert: Alert) => unknown;
export type Occurrence = Omit<Alert, "mode" | "count" | "url"> & { count?: number };

/** After an alert, others with its cause are held for this long, and then sent as one. */
export const QUIET_MS = 5 * 60_000;
const REMIND_MS = 3600_000;
const SEND_TIMEOUT_MS = 10_000;

interface Quiet {
  until: number;
  held?: Occurrence;
  count: number;
}

/** Each is by kind and cause. */
export interface AlertMemory {
  quiet: Map<string, Quiet>;
  reminded: Map<string, number>;
}

export class Alerts {
  readonly #sending = new Set<Promise<unknown>>();

  constructor(
    private readonly to: { onAlert: OnAlert[]; log: Logger; mode: Alert["mode"] },
    public dashboardUrl: string | undefined,
    private readonly memory: AlertMemory = { quiet: new Map(), reminded: new Map() },
  ) {}

  /** Alerts at once, unless the same cause did lately. */
  raise(occurrence: Occurrence, cause = occurrence.handler ?? ""): void {
    const key = `${occurrence.kind} ${cause}`;
    const quiet = this.memory.quiet.get(key);
    if (quiet) {
      quiet.held = occurrence;
      quiet.count += occurrence.count ?? 1;
    } else {
      const until = Date.now() + QUIET_MS;
      this.memory.quiet.set(key, { count: 0, until });
      setTimeout(() => this.release(until), QUIET_MS).unref();
      void this.send(occurrence);
    }
  }

  /** For a state that lasts and is noticed again and again: it alerts once an hour. */
  remind(occurrence: Occurrence, cause = occurrence.handler ?? ""): void {
    const key = `${occurrence.kind} ${cause}`;
    if (Date.now() - (this.memory.reminded.get(key) ?? 0) < REMIND_MS) return;
    this.memory.reminded.set(key, Date.now());
    void this.send(occurrence);
  }

  /** Resolves to whether every `onAlert` took it. One that throws or hangs harms nothing. */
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

  /** Sends what is held until this time or earlier. Where no timer outlives its request, the next request calls it. */
  release(time: number): void {
    for (const [key, { until }] of Array.from(this.memory.quiet)) if (until <= time) this.#release(key);
  }

  async sent(): Promise<void> {
    await Promise.all(this.#sending);
  }

  #urlOf({ kind, eventId }: Occurrence, count: number): string | undefined {
    const ofRuns = kind === "handler_failed" || kind === "run_dead";
    const page = eventId && count === 1 ? `/events/${encodeURIComponent(eventId)}` : ofRuns ? "/failures" : "";
    return this.dashboardUrl && this.dashboardUrl.replace(/\/+$/, "") + page;
  }

  #release(key: string): void {
    const { held, count = 0 } = this.memory.quiet.get(key) ?? {};
    this.memory.quiet.delete(key);
    if (!held) return;
    const message = count > 1 ? `${held.message} (${count} like this since the last alert.)` : held.message;
    this.raise({ ...held, message, count }, key.slice(held.kind.length + 1));
  }
}
