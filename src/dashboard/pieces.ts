import { html } from "hono/html";
import { NOTICE } from "../routing/chores.js";
import { REFRESH } from "../routing/refreshes.js";
import { INVOICE_TRACKER, TRACKER } from "../routing/subscribers.js";
import { relativeTime, utc } from "../util/time.js";
import type { Html, Page, View } from "./layout.js";

const BUILT_IN = new Map([
  [REFRESH, "Refresh from Stripe"],
  [NOTICE, "Notice"],
  [TRACKER, "Track subscriptions"],
  [INVOICE_TRACKER, "Track first invoices"],
]);

export function card(title: string, body: Html, aside: Html | string = ""): Html {
  return html`<section class="card">
    <header class="row"><h2>${title}</h2><span class="end muted">${aside}</span></header>${body}
  </section>`;
}

export function empty(title: string, advice: Html | string): Html {
  return html`<div class="empty stack tight"><h2>${title}</h2><p>${advice}</p></div>`;
}

/** `word` is also the class that colours it. */
export function badge(word: string): Html {
  return html`<span class="badge ${word}">${word}</span>`;
}

/** Entries with no value are left out. */
export function facts(entries: Record<string, Html | Html[] | string | false | null | undefined>): Html {
  const rows = Object.entries(entries).map(([name, value]) => value && html`<dt>${name}</dt><dd>${value}</dd>`);
  return html`<dl class="facts">${rows}</dl>`;
}

export function ago(time: Date): Html {
  return html`<time datetime="${time.toISOString()}" title="${utc(time)}">${relativeTime(time)}</time>`;
}

export function number(value: number): string {
  return value.toLocaleString("en-US");
}

export function handlerName(handler: string): string {
  return BUILT_IN.get(handler) ?? handler;
}

/** With no slash at its start, as the `back` of an action takes it. Parameters with no value are left out. */
export function pathOf(page: string, query: Record<string, string | null | undefined>): string {
  const given = Object.entries(query).flatMap(([name, value]): [string, string][] => (value ? [[name, value]] : []));
  return given.length > 0 ? `${page}?${new URLSearchParams(given).toString()}` : page;
}

export function eventUrl({ base }: View, id: string): string {
  return `${base}/events/${encodeURIComponent(id)}`;
}

export function customerUrl({ base }: View, id: string): string {
  return `${base}/customers/${encodeURIComponent(id)}`;
}

export function searchLink({ base }: View, text: string): Html {
  return html`<a class="id" href="${base}/events?q=${encodeURIComponent(text)}">${text}</a>`;
}

export function stripeLink({ inbox }: View, account: string | null, ...path: string[]): Html {
  const parts = [account?.split("/").at(-1), !inbox.db.livemode && "test", ...path].flatMap((part) =>
    part ? encodeURIComponent(part) : [],
  );
  const url = `https://dashboard.stripe.com/${parts.join("/")}`;
  return html`<a class="button end" href="${url}" rel="noreferrer">Open in Stripe ↗</a>`;
}

export function exactly(time: Date): Html {
  return html`<time datetime="${time.toISOString()}" title="${relativeTime(time)}">${utc(time)}</time>`;
}

/** Text in which commands stand between backticks. */
export function withCode(text: string): Html {
  return html`${text.split("`").map((part, index) => (index % 2 === 1 ? html`<code>${part}</code>` : part))}`;
}

/** `query.back` is the page to return to. */
export function actionButton(
  { base }: View,
  action: string,
  label: string,
  query: Record<string, string>,
  style = "",
): Html {
  const url = `${base}/${action}?${new URLSearchParams(query).toString()}`;
  return html`<form method="post" action="${url}"><button class="${style}">${label}</button></form>`;
}

export function dismissLink({ base }: View, query: Record<string, string>): Html {
  return html`<a class="button" href="${base}/dismiss?${new URLSearchParams(query).toString()}">Dismiss…</a>`;
}

/** The start of the day that a date field names, in UTC. */
export function dayIn(query: URLSearchParams, name: string, plusDays = 0): Date | undefined {
  const text = query.get(name) ?? "";
  const ms = /^[12]\d{3}-\d\d-\d\d$/.test(text) ? Date.parse(text) : NaN;
  return Number.isNaN(ms) ? undefined : new Date(ms + plusDays * 86_400_000);
}

export function messagePage({ base }: View, status: number, title: string, advice: string, more?: Html): Page {
  const content = html`<div class="card empty stack tight">
    <h1>${title}</h1><p>${advice}</p><a href="${base}/events">All events</a>
  </div>${more}`;
  return { title, status, content };
}
