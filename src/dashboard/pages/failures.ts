import { html } from "hono/html";
import { failureGroups, runsOfGroup, type FailureGroup } from "../../operate/failures.sql.js";
import { findRuns } from "../../operate/runs.sql.js";
import { plural } from "../../util/text.js";
import type { Html, Page, View } from "../layout.js";
import { actionButton, ago, card, empty, eventUrl, handlerName, number, searchLink } from "../pieces.js";
import { runList } from "../runs.js";

const PAGE_SIZE = 50;

export async function failuresPage(view: View): Promise<Page> {
  const groups = await failureGroups(view.inbox.db);
  const chosen = groups.find(
    ({ handler, group }) => handler === view.query.get("handler") && group === view.query.get("group"),
  );
  if (chosen) return groupPage(view, chosen);
  const none = empty(
    "No run is failing",
    "Runs that are dead or waiting to retry appear here, grouped by their error.",
  );
  const content = html`
    <div><h1>Failures</h1><p class="muted">
      Fix the cause, then retry. Finished steps and transactions are not repeated. Dismiss a run that can never succeed.
    </p></div>
    ${groups.length > 0 ? groups.map((group) => groupCard(view, group)) : html`<div class="card">${none}</div>`}`;
  return { title: "Failures", section: "Failures", content };
}

async function groupPage(view: View, chosen: FailureGroup): Promise<Page> {
  const { db } = view.inbox;
  const before = view.query.get("before")?.match(/^\d{1,18}$/)?.[0] ?? null;
  const ids = await runsOfGroup(db, { ...chosen, before, limit: PAGE_SIZE + 1 });
  const runs = (await findRuns(db, ids.slice(0, PAGE_SIZE))).reverse();
  const older = html`<nav class="row" aria-label="Pages">
    <a class="button end" rel="next" href="${groupUrl(view, chosen)}&before=${runs.at(-1)?.id}">Older</a>
  </nav>`;
  const content = html`
    <h1>Failures of ${handlerName(chosen.handler)}</h1>
    ${groupCard(view, { ...chosen, examples: [] })}
    ${card("Runs", runList(view, runs, "failures"), "Newest first")}
    ${ids.length > PAGE_SIZE && older}`;
  return { title: "Failures", section: "Failures", content };
}

function groupUrl({ base }: View, { handler, group }: Pick<FailureGroup, "handler" | "group">): string {
  return `${base}/failures?${new URLSearchParams({ handler, group }).toString()}`;
}

function groupCard(view: View, { handler, group, error, dead, retrying, oldestAt, examples }: FailureGroup): Html {
  const total = dead + retrying;
  const links = examples.map(({ eventId, objectId }) =>
    eventId
      ? html`<a class="id" href="${eventUrl(view, eventId)}">${eventId}</a>`
      : objectId && searchLink(view, objectId),
  );
  const label = total > 1 ? `All ${number(total)} runs` : "The run";
  const all = html`<a href="${groupUrl(view, { handler, group })}">${label}</a>`;
  return html`<section class="card pad stack tight">
    <div class="row">
      <h2>${handlerName(handler)}</h2>
      ${dead > 0 && html`<span class="badge dead">${number(dead)} dead</span>`}
      ${retrying > 0 && html`<span class="badge retrying">${number(retrying)} being retried</span>`}
      <small>The oldest was queued ${ago(oldestAt)}</small>
      <div class="end">
        ${actionButton(view, "retry", `Retry ${plural(total, "run")}`, { handler, group }, "primary")}
      </div>
    </div>
    <pre class="failed" tabindex="0">${error}</pre>
    ${examples.length > 0 && html`<div class="row">${links}${all}</div>`}
  </section>`;
}
