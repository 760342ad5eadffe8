import { within } from "../util/async.js";
import { describeError } from "../util/text.js";
import type { Logger } from "./logger.js";

export type AlertKind =
  | "handler_failed"
  | "run_dead"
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
  | "api_version";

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
  timer: NodeJS.Timeout;
  held?: Occurrence;
  count: number;
}

export class Alerts {
  readonly #quiet = new Map<string, Quiet>();
  readonly #reminded = new Map<string, number>();
  readonly #sending = new Set<Promise<unknown>>();

  constructor(
    private readonly to: { onAlert: OnAlert[]; log: Logger; mode: Alert["mode"] },
    public dashboardUrl: string | undefined,
  ) {}

  /** Alerts at once, unless the same cause did lately. */
  raise(occurrence: Occurrence, cause = occurrence.handler ?? ""): void {
    const key = `${occurrence.kind} ${cause}`;
    const quiet = this.#quiet.get(key);
    if (quiet) {
      quiet.held = occurrence;
      quiet.count += occurrence.count ?? 1;
    } else {
      this.#quiet.set(key, { count: 0, timer: setTimeout(() => this.#release(key), QUIET_MS).unref() });
      void this.send(occurrence);
    }
  }

  /** For a state that lasts and is noticed again and again: it alerts once an hour. */
  remind(occurrence: Occurrence, cause = occurrence.handler ?? ""): void {
    const key = `${occurrence.kind} ${cause}`;
    if (Date.now() - (this.#reminded.get(key) ?? 0) < REMIND_MS) return;
    this.#reminded.set(key, Date.now());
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

  /** Sends what is held, because the process is about to end. */
  releaseAll(): void {
    for (const key of Array.from(this.#quiet.keys())) this.#release(key);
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
    const { timer, held, count = 0 } = this.#quiet.get(key) ?? {};
    clearTimeout(timer);
    this.#quiet.delete(key);
    if (!held) return;
    const message = count > 1 ? `${held.message} (${count} like this since the last alert.)` : held.message;
    this.raise({ ...held, message, count }, key.slice(held.kind.length + 1));
  }
}
