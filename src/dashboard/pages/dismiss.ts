import { html } from "hono/html";
import { MAX_REASON_LENGTH } from "../../operate/dismiss.js";
import { backUrl, dismissQuery } from "../actions.js";
import type { Page, View } from "../layout.js";
import { actionButton, card, facts, handlerName } from "../pieces.js";

/** It asks for the reason, and then for a confirmation. Only that is a post, which has no body. */
export function dismissPage(view: View): Page {
  const { id = "", handler = "", back = "failures", reason = "" } = Object.fromEntries(view.query);
  const what = { id, handler, back };
  const cancel = html`<a class="button" href="${backUrl(view)}">Cancel</a>`;
  const step = dismissQuery.safeParse({ id, reason }).success
    ? html`${facts({ Reason: reason })}
      <div class="row">${actionButton(view, "dismiss", "Dismiss it", { ...what, reason }, "primary")}${cancel}</div>`
    : html`<form class="row filters" action="${view.base}/dismiss">
        ${Object.entries(what).map(([name, value]) => html`<input type="hidden" name="${name}" value="${value}">`)}
        <label>
          <small>Reason</small>
          <input name="reason" required maxlength="${MAX_REASON_LENGTH}"
            placeholder="Sold out, and refunded by hand" autofocus>
        </label>
        <button class="primary">Continue</button>${cancel}
      </form>`;
  const body = html`<div class="pad stack">
    <p>
      The handler is not run for it, and it no longer needs attention.
      The customer gets nothing more, so put that right by hand. Your reason stays on record.
    </p>
    ${step}
  </div>`;
  const title = `${handlerName(handler)}: ${/^\d+$/.test(id) ? `run ${id}` : id}`;
  const content = html`<h1>Dismiss</h1>${card(title, body)}`;
  return { title: "Dismiss", section: "Failures", content };
}
