import { isWorthShowing } from "../routing/refreshes.js";
import type { StoredEvent } from "./events.sql.js";
import type { RunState, SkippedBy } from "../queue/run.js";
import { maskSecrets } from "../util/text.js";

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

/** What a person can do about a run that was skipped for this reason. */
export function afterSkip({ skippedBy, handler }: { skippedBy: SkippedBy | null; handler: string }): string {
  if (skippedBy === "newer_run") return "Nothing needs doing: the newer run had the object's later state.";
  if (skippedBy === "other_name") return "Nothing needs doing here: the work went to another name of the handler.";
  const replay = `stripe-inbox replay --handler ${handler} --since <time>`;
  if (skippedBy === "person") return `A person decided this. To run it after all, use \`${replay} --dismissed\`.`;
  return `It is not tried again. If it should have run, fix the cause and use \`${replay}\`.`;
}
