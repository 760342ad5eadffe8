import { html } from "hono/html";
import { MAX_REASON_LENGTH } from "../../operate/dismiss.js";
import { entriesOfPayment, needsPerson, stuckRuns } from "../../operate/money.sql.js";
import { storable } from "../../util/text.js";
import { backUrl, reasonQuery } from "../actions.js";
import type { Html, Page, View } from "../layout.js";
import { actionButton, facts } from "../pieces.js";
import { caseList, paymentCase, runCase } from "../problems.js";

/** It asks for the reason, and then for a confirmation. Only that is a post, which has no body. */
export async function dismissPage(view: View): Promise<Page> {
  const { payment, id = "", handler = "", back = "failures", reason = "" } = Object.fromEntries(view.query);
  const what: Record<string, string> = payment ? { payment, back } : { id, handler, back };
  const cancel = html`<a class="button" href="${backUrl(view)}">Cancel</a>`;
  const step = reasonQuery.safeParse({ reason }).success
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
  const cases = await (payment ? ofPayment(view, storable(payment)) : ofRun(view, storable(id)));
  const gone = html`<p class="pad">There is nothing to dismiss. <a href="${backUrl(view)}">Go back</a></p>`;
  const content = html`<h1>Dismiss</h1>
    ${cases.length > 0 && html`<div class="card">${caseList(cases)}</div>`}
    <div class="card">${cases.length > 0 ? body : gone}</div>`;
  return { title: "Dismiss", section: payment ? "Payments" : "Failures", content };
}

async function ofPayment(view: View, text: string): Promise<Html[]> {
  const entries = await entriesOfPayment(view.inbox.db, text);
  return entries.flatMap((entry) =>
    entry.subject === text && entry.handlings.some(needsPerson) ? [paymentCase(view, entry)] : [],
  );
}

async function ofRun(view: View, id: string): Promise<Html[]> {
  return (await stuckRuns(view.inbox.db, { id })).filter(needsPerson).map((run) => runCase(view, run));
}
