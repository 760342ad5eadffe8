import { html } from "hono/html";
import { failureGroups, type FailureGroup } from "../../operate/lookup.js";
import { plural } from "../../util/text.js";
import type { Html, Page, View } from "../layout.js";
import { ago, empty, eventUrl, handlerName, number, retryButton, searchLink } from "../pieces.js";

export async function failuresPage(view: View): Promise<Page> {
  const groups = await failureGroups(view.inbox.db);
  const none = empty(
    "No run is failing",
    "Runs that are dead or waiting to retry appear here, grouped by their error.",
  );
  const content = html`
    <div><h1>Failures</h1><p class="muted">Fix the cause, then retry. Steps and transactions that have finished are not repeated.</p></div>
    ${groups.length > 0 ? groups.map((group) => groupCard(view, group)) : html`<div class="card">${none}</div>`}`;
  return { title: "Failures", section: "Failures", content };
}

function groupCard(view: View, { handler, group, error, dead, retrying, oldestAt, examples }: FailureGroup): Html {
  const total = dead + retrying;
  const links = examples.map(({ eventId, objectId }) =>
    eventId
      ? html`<a class="id" href="${eventUrl(view, eventId)}">${eventId}</a>`
      : objectId && searchLink(view, objectId),
  );
  return html`<section class="card pad stack tight">
    <div class="row">
      <h2>${handlerName(handler)}</h2>
      ${dead > 0 && html`<span class="badge dead">${number(dead)} dead</span>`}
      ${retrying > 0 && html`<span class="badge retrying">${number(retrying)} retrying</span>`}
      <small>The oldest was queued ${ago(oldestAt)}</small>
      ${retryButton(view, `Retry ${plural(total, "run")}`, { handler, group }, "failures")}
    </div>
    <pre class="failed" tabindex="0">${error}</pre>
    <div class="row">${links}${total > examples.length && html`<small>and ${number(total - examples.length)} more</small>`}</div>
  </section>`;
}
