import { html } from "hono/html";
import { REFRESH } from "../handlers/refreshes.js";
import { relativeTime } from "../operate/present.js";
import type { RetryFilter } from "../operate/retry.js";
import type { Html, View } from "./layout.js";

export function card(title: string, body: Html, aside: Html | string = ""): Html {
  return html`<section class="card"><header class="row"><h2>${title}</h2><span class="end muted">${aside}</span></header>${body}</section>`;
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
  return html`<dl class="facts">${Object.entries(entries).map(([name, value]) => value && html`<dt>${name}</dt><dd>${value}</dd>`)}</dl>`;
}

export function utc(time: Date): string {
  return `${time.toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

export function ago(time: Date): Html {
  return html`<time datetime="${time.toISOString()}" title="${utc(time)}">${relativeTime(time)}</time>`;
}

export function number(value: number): string {
  return value.toLocaleString("en-US");
}

export function handlerName(handler: string): string {
  return handler === REFRESH ? "Refresh from Stripe" : handler;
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
  return html`<a class="button end" href="https://dashboard.stripe.com/${parts.join("/")}" rel="noreferrer">Open in Stripe ↗</a>`;
}

/** The form has no body, so it works behind any body parser. `back` is the page to return to. */
export function retryButton({ base }: View, label: string, what: Omit<RetryFilter, "deadOnly">, back: string): Html {
  return html`<form class="end" method="post" action="${base}/retry?${new URLSearchParams({ ...what, back }).toString()}"><button class="primary">${label}</button></form>`;
}
