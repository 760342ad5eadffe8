import { html } from "hono/html";
import { afterSkip, statusOfRun } from "../operate/in-words.js";
import type { RunDetail } from "../operate/runs.sql.js";
import { maskSecrets, plural } from "../util/text.js";
import { utc } from "../util/time.js";
import type { Html, View } from "./layout.js";
import {
  actionButton,
  ago,
  badge,
  dismissLink,
  eventUrl,
  handlerName,
  number,
  searchLink,
  withCode,
} from "./pieces.js";

const BY_A_PERSON = ["dismissed", "replayed"];

/** Each run with its attempts and steps. `eventId` is the event that the page is about, if any. */
export function runList(view: View, runs: RunDetail[], back: string, eventId?: string): Html {
  return html`<ul class="list">${runs.map((run) => {
    const status = statusOfRun(run);
    const retry = status === "dead" || ((status === "retrying" || run.waitsFor === "user") && run.dueAt);
    const retryLabel = status === "dead" ? "Retry" : "Retry now";
    const dismiss = status === "dead" || run.waitsFor === "user";
    const user = run.userId !== null && `, user ${run.userId}`;
    const due = run.state === "pending" && (run.dueAt ? html`, due ${ago(run.dueAt)}` : ", paused");
    return html`<li class="stack tight">
      <div class="row">
        <h3>${handlerName(run.handler)}</h3>${badge(status)}
        <small>${plural(run.attempts, "attempt")}${user}${due}${cause(view, run, eventId)}</small>
        <div class="row end">
          ${dismiss && dismissLink(view, { id: run.id, handler: run.handler, back })}
          ${retry && actionButton(view, "retry", retryLabel, { runId: run.id, back }, "primary")}
        </div>
      </div>
      ${run.error && html`<pre class="${run.state === "skipped" || run.waitsFor ? "" : "failed"}">${run.error}</pre>`}
      ${run.state === "skipped" && html`<p class="muted">${withCode(afterSkip(run))}</p>`}
      ${run.steps.map(step)}
      ${run.history.length > 0 && history(run)}
    </li>`;
  })}</ul>`;
}

function cause(view: View, { eventId, objectId }: RunDetail, pageEventId?: string): Html | string {
  if (eventId === pageEventId) return "";
  const name = pageEventId ? "another event of this object" : html`<span class="id">${eventId}</span>`;
  return eventId
    ? html`, for <a href="${eventUrl(view, eventId)}">${name}</a>`
    : html`, asked for directly${objectId && html`, on ${searchLink(view, objectId)}`}`;
}

function step({ name, result, error }: RunDetail["steps"][number]): Html {
  if (error !== null) {
    return html`<div><span class="toned failed" aria-label="Failed step">✗</span> ${name} (optional)
      <code class="muted">${error.slice(0, 200)}</code></div>`;
  }
  return html`<div>
    <span class="toned done" aria-label="Finished step">✓</span> ${name ?? "A step with a once key"}
    ${result && html`<code class="muted">→ ${maskSecrets(result).slice(0, 200)}</code>`}
  </div>`;
}

function history({ history: attempts, failures }: RunDetail): Html {
  return html`<details ${failures > 0 && "open"}><summary>Attempts</summary><ol class="timeline">${attempts.map(
    ({ number: n, outcome, startedAt, ms, error, stack }) => html`<li class="${outcome}">
      <div class="row">
        <span>${BY_A_PERSON.includes(outcome) ? `A person ${outcome} it` : `Attempt ${n}: ${outcome}`}</span>
        <small class="end">${utc(new Date(startedAt))} · ${number(ms)} ms</small>
      </div>
      ${
        stack
          ? html`<details><summary>${error}</summary><pre tabindex="0">${stack}</pre></details>`
          : error && html`<small>${error}</small>`
      }
    </li>`,
  )}</ol></details>`;
}
