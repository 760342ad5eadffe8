import { html } from "hono/html";
import { hidesPayments, type Concern, type Finding } from "../health/rules.js";
import { needsPerson, openEntries, stuckRuns, type Entry, type Handling, type StuckRun } from "../operate/money.sql.js";
import { NOTICE } from "../routing/chores.js";
import { amountMovedBy } from "../stripe/money.js";
import { textAt } from "../util/json.js";
import { paymentUrl, titleOf, whoOf } from "./entries.js";
import type { Html, View } from "./layout.js";
import { actionButton, ago, badge, dismissLink, eventUrl, handlerName, searchLink, withCode } from "./pieces.js";

const EXAMPLES = 3;

/** Each problem with the first few whom it affects, and the buttons that end it. */
export async function problemList(view: View, findings: (Finding & Concern)[]): Promise<Html> {
  const { db } = view.inbox;
  const items = findings.map(async (finding) => {
    const { level, message, page, payments, runs, rule } = finding;
    const cases = [
      ...(payments ? await openEntries(db, EXAMPLES, payments) : []).map((entry) => paymentCase(view, entry, "")),
      ...(runs ? await stuckRuns(db, runs) : []).map((run) => runCase(view, run, "")),
    ];
    // Its runs are all those of payments, which are shown with their amounts.
    if (rule === "runs_dead" && !runs?.question && cases.length === 0 && findings.some((one) => one.payments))
      return false;
    return html`<li>
      <div class="problem-head">
        <div class="row concern ${level}">
          <span class="${level === "problem" && "strong"}">${withCode(message)}</span>
        </div>
        <div class="row">${page && html`<a href="${view.base}/${page}">See all</a>`}${remedyOf(view, finding)}</div>
      </div>
      ${cases.length > 0 && caseList(cases)}
    </li>`;
  });
  return html`<ul class="list">${await Promise.all(items)}</ul>`;
}

function remedyOf(view: View, finding: Finding & Concern): Html | false {
  const { rule, runs } = finding;
  const button = (action: string, label: string, query = {}) =>
    actionButton(view, action, label, { ...query, back: "" });
  if (rule === "payments_missing") return button("repair", "Repair all");
  if (rule === "handler_paused" && runs) return button("resume", "Resume", { handler: runs.handler });
  if (!hidesPayments(finding) || !view.inbox.reader.hasKey) return false;
  return button(rule === "reconciliation_behind" ? "check-days" : "check-events", "Check with Stripe");
}

export function caseList(cases: Html[]): Html {
  return html`<ul class="list cases">${cases}</ul>`;
}

/** Its buttons return to `back`. Without that it has none. */
export function paymentCase(view: View, entry: Entry, back?: string): Html {
  const open = entry.handlings.filter(({ status }) => status !== "handled" && status !== "skipped");
  const title = html`<a class="strong" href="${paymentUrl(view, entry.paymentId ?? entry.id)}">${titleOf(entry)}</a>`;
  const about = html`${badge(entry.status)}${title}${whoOf(view, entry)}<small>${ago(entry.paidAt)}</small>`;
  const which = { payment: entry.subject };
  return oneCase(
    view,
    about,
    open,
    back === undefined ? null : { retry: { ...which, back }, dismiss: { ...which, back } },
  );
}

export function runCase(view: View, run: StuckRun, back?: string): Html {
  const { runId, handler, objectId, eventId, money } = run;
  const event: unknown = JSON.parse(run.body ?? "null");
  const name = [textAt(event, "type"), amountMovedBy(event)].filter(Boolean).join(", ");
  const title =
    eventId && name
      ? html`<a class="strong" href="${eventUrl(view, eventId)}">${name}</a>`
      : money && objectId
        ? html`<a class="strong" href="${paymentUrl(view, objectId)}">${titleOf(money)}</a>`
        : objectId && searchLink(view, objectId);
  const queries = back === undefined ? null : { retry: { runId, back }, dismiss: { id: runId, handler, back } };
  return oneCase(view, html`${badge(run.status)}${title}${whoOf(view, run)}`, [run], queries);
}

function oneCase(
  view: View,
  about: Html,
  handlings: Handling[],
  queries: Record<"retry" | "dismiss", Record<string, string>> | null,
): Html {
  const line = ({ handler, status, reason }: Handling): Html => {
    const text = reason ?? (status === "missing" ? "No event brought it." : "It is queued.");
    return html`<small>${handlerName(handler)}: ${withCode(text)}</small>`;
  };
  const stuck = handlings.filter(needsPerson);
  // A notice has no work to do again.
  const canRetry = stuck.some(({ runId, handler }) => runId !== null && handler !== NOTICE);
  const buttons =
    queries &&
    html`<div class="row">
      ${stuck.some(({ runId }) => runId === null) && actionButton(view, "repair", "Repair", queries.retry, "primary")}
      ${canRetry && actionButton(view, "retry", "Retry", queries.retry, "primary")}
      ${stuck.length > 0 && dismissLink(view, queries.dismiss)}
    </div>`;
  return html`<li class="case"><div><div class="row">${about}</div>${handlings.map(line)}</div>${buttons}</li>`;
}
