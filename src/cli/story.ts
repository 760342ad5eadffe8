import type { Services } from "../app/services.js";
import { readCopy } from "../copy/objects.sql.js";
import { defaultLogger, type Logger } from "../monitor/logger.js";
import { allRuns, movedByRun, type RunSummary } from "../operate/runs.sql.js";
import { endedWell } from "../queue/run.js";
import { SUBSCRIBER } from "../routing/subscribers.js";
import { isWorthShowing } from "../routing/worth-showing.js";
import { formatAmount } from "../stripe/money.js";
import { subscriberOf } from "../subscribers/access.js";
import { textAt } from "../util/json.js";
import { print, printTable } from "./output.js";

interface Happened {
  what: string;
  eventType: string | null;
}

/** What `trigger` tells: one line for each run. */
export class Story {
  /** By run. An object's state is noted when the run has just seen it, since it changes later. */
  readonly #happened = new Map<string, Happened>();

  constructor(private readonly services: Services) {}

  /** Call it after each stage of the scenario. */
  async note(): Promise<RunSummary[]> {
    const runs = (await allRuns(this.services.db)).filter(isWorthShowing);
    for (const run of runs) if (!this.#happened.has(run.id)) this.#happened.set(run.id, await this.#describe(run));
    return runs;
  }

  print(runs: RunSummary[]): void {
    printTable(
      ["what happened", "event", "handler", "user", "result"],
      runs.map((run) => {
        const happened = this.#happened.get(run.id);
        return [happened?.what, happened?.eventType, run.handler, run.userId, resultOf(run)];
      }),
    );
    const errors = runs.flatMap(({ handler, state, error }) =>
      error && !endedWell(state) ? `${handler}: ${error}` : [],
    );
    if (errors.length > 0) print("", ...new Set(errors));
  }

  async #describe(run: RunSummary): Promise<Happened> {
    const moved = await movedByRun(this.services.db, run);
    if (!moved) return { what: await this.#stateFor(run), eventType: run.eventType };
    const money = formatAmount(Math.abs(moved.amount), moved.currency);
    const what = ["refund", "dispute", "credit_note"].includes(moved.kind)
      ? `${moved.amount < 0 ? "Came again" : "Went back"}: ${money}, ${moved.kind.replace("_", " ")}`
      : `Paid ${money}`;
    // The run's own event is only the first that made the inbox read the object, such as `invoice.created`.
    return { what, eventType: moved.eventType ?? run.eventType };
  }

  async #stateFor({ handler, objectId }: RunSummary): Promise<string> {
    const { db, settings } = this.services;
    const declared = settings.handlers[handler];
    const kind = declared?.trigger === "change" ? declared.kind : declared?.trigger === "subscriber" && SUBSCRIBER;
    const copy = kind && objectId ? await readCopy(db, { kind, id: objectId, account: null }) : undefined;
    if (kind !== SUBSCRIBER) return [objectId, textAt(copy?.data, "status")].filter(Boolean).join(" is ");
    const { subscription, items } = subscriberOf(copy?.data);
    const plan = items.map(({ quantity, lookupKey, price }) => `${quantity} × ${lookupKey ?? price}`).join(", ");
    return subscription ? `Has ${plan}, ${subscription.status}` : "Has no plan";
  }
}

function resultOf({ state, error, waitsFor }: RunSummary): string {
  if (state === "skipped") return `skipped: ${error}`;
  if (state !== "pending") return state;
  return waitsFor ? `waits for its ${waitsFor}` : error ? "failed" : "waiting";
}

/** It passes on what handlers log, and warnings. What the inbox logs of each event and run is in the story. */
export function storyLogger(logger = defaultLogger()): Logger {
  const method =
    (level: keyof Logger) =>
    (fields: object | string, message?: string): void => {
      if (typeof fields === "string") return logger[level](fields);
      const fromHandler = "run" in fields && !("attempt" in fields && "outcome" in fields);
      if (fromHandler || (level !== "info" && level !== "debug" && !("handler" in fields)))
        logger[level](fields, message);
    };
  return { debug: method("debug"), info: method("info"), warn: method("warn"), error: method("error") };
}
