import { isWorthShowing } from "../handlers/refreshes.js";
import { DISMISSED } from "../store/dismissals.js";
import type { StoredEvent } from "../store/reports/events.js";
import type { RunState } from "../store/runs.js";
import { maskSecrets, plural } from "../util/text.js";

// How the dashboard and the command put what is stored into words.

/** The event with its secrets masked. A `client_secret` lets whoever has it act on a payment. */
export function maskedEvent({ body }: { body: string }): unknown {
  try {
    return JSON.parse(body, (key, value: unknown) =>
      typeof value !== "string" ? value : key.endsWith("secret") ? "***" : maskSecrets(value),
    );
  } catch {
    return "This event is nested too deeply to show.";
  }
}

type RunStatus = "dead" | "retrying" | "running" | "waiting" | "done" | "skipped";

export function statusOfRun({ state, hasFailed }: { state: RunState; hasFailed: boolean }): RunStatus {
  return state !== "pending" ? state : hasFailed ? "retrying" : "waiting";
}

/** The worst status among an event's runs. One that has none is simply stored. */
export function statusOfEvent({ runs, twinOf }: Pick<StoredEvent, "runs" | "twinOf">): RunStatus | "twin" | "stored" {
  const statuses = runs.filter(isWorthShowing).map(statusOfRun);
  const worstFirst = ["dead", "retrying", "running", "waiting", "done", "skipped"] as const;
  return twinOf ? "twin" : (worstFirst.find((status) => statuses.includes(status)) ?? "stored");
}

/** "3 minutes ago", or "in 2 hours". */
export function relativeTime(time: Date): string {
  const seconds = Math.round((Date.now() - time.getTime()) / 1000);
  if (seconds >= 0 && seconds < 5) return "just now";
  const units = [
    ["day", 86_400],
    ["hour", 3600],
    ["minute", 60],
  ] as const;
  const [unit, length] = units.find(([, size]) => Math.abs(seconds) >= size) ?? ["second", 1];
  const span = plural(Math.floor(Math.abs(seconds) / length), unit);
  return seconds < 0 ? `in ${span}` : `${span} ago`;
}

/** Of Unix seconds, the day in UTC. */
export function dayOf(seconds: unknown): string | null {
  return (typeof seconds === "number" && new Date(seconds * 1000).toJSON()?.slice(0, 10)) || null;
}

export function utc(time: Date): string {
  return `${time.toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

/** What a person can do about a run that was skipped for this reason. */
export function afterSkip(reason: string | null, handler: string): string {
  if (reason?.startsWith("A newer run")) return "Nothing needs doing: the newer run had the object's later state.";
  const replay = `stripe-inbox replay --handler ${handler} --since <time>`;
  if (reason?.startsWith(DISMISSED))
    return `A person decided this. To run it after all, use \`${replay} --dismissed\`.`;
  return `It is not tried again. If it should have run, fix the cause and use \`${replay}\`.`;
}
