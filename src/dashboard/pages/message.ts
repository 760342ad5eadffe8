import { html } from "hono/html";
import type { Html, Page, View } from "../layout.js";

export function messagePage({ base }: View, status: number, title: string, advice: string, more?: Html): Page {
  const content = html`<div class="card empty stack tight">
    <h1>${title}</h1><p>${advice}</p><a href="${base}/events">All events</a>
  </div>${more}`;
  return { title, status, content };
}
