import { html, raw } from "hono/html";
import { isMadeUp } from "../app/made-up.js";
import type { Services } from "../app/services.js";
import type { Lifecycle } from "../lifecycle/lifecycle.js";
import { TRACKER } from "../routing/subscribers.js";
import { STYLE } from "./style.js";

/** Whatever is put into an `html` template is escaped, unless it is one itself. */
export type Html = ReturnType<typeof html>;

/** What a page is made from. */
export interface View {
  inbox: Services;
  lifecycle: Lifecycle;
  /** The path that the dashboard is mounted under, with no slash at its end. */
  base: string;
  query: URLSearchParams;
  /** What the action that led here has done. */
  notice?: string;
}

export interface Page {
  title: string;
  section?: keyof typeof SECTIONS;
  status?: number;
  content: Html;
}

const SECTIONS = {
  Overview: "",
  Payments: "/payments",
  Subscribers: "/subscribers",
  Events: "/events",
  Failures: "/failures",
};
const TRAY = "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5";
const ICON = `data:image/svg+xml,${encodeURIComponent(
  '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" fill="none" stroke="#5b54e8" stroke-width="2">' +
    `<path d="${TRAY}"/></svg>`,
)}`;

export function layout({ inbox, base, query, notice }: View, { title, section, content }: Page): Html {
  const mode = inbox.db.livemode ? "Live" : "Test";
  const sections = Object.entries(SECTIONS).filter(
    ([name]) => name !== "Subscribers" || inbox.registry.patterns.has(TRACKER),
  );
  return html`<!doctype html>
<html lang="en">
<head>
  <meta charset="utf-8">
  <meta name="viewport" content="width=device-width, initial-scale=1">
  <meta name="robots" content="noindex">
  <title>${title} · ${mode} · stripe-inbox</title>
  <link rel="icon" href="${ICON}">
  <style>${raw(STYLE)}</style>
</head>
<body>
  <a class="skip" href="#main">Skip to the content</a>
  <header class="top ${mode.toLowerCase()}"><div>
    <a class="brand" href="${base || "/"}">
      <svg viewBox="0 0 24 24" aria-hidden="true"><path d="${TRAY}"/></svg>stripe-inbox
    </a>
    <span class="mode">${isMadeUp(inbox.settings) ? "Made up by trigger" : `${mode} mode`}</span>
    <nav aria-label="Sections">
      ${sections.map(
        ([name, path]) =>
          html`<a href="${base + path || "/"}" aria-current="${name === section ? "page" : "false"}">${name}</a>`,
      )}
    </nav>
    <form role="search" action="${base}/events">
      <input type="search" name="q" value="${query.get("q")}" placeholder="Email, user id or any Stripe id"
        aria-label="Search by email, user id, reference or any Stripe id" autocapitalize="none" spellcheck="false">
    </form>
  </div></header>
  <main id="main">
    ${notice && html`<p class="notice" role="status">${notice}</p>`}
    ${content}
  </main>
</body>
</html>`;
}
