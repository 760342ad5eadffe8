import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from "node:http";
import { Readable } from "node:stream";
import type { Dashboard } from "../dashboard/access.js";
import type { Inbox } from "../inbox.js";
import { lifecycleOf } from "../lifecycle/internals.js";
import { toNodeHandler } from "./node.js";

export interface Reply {
  code(status: number): Reply;
  headers(headers: Record<string, string>): Reply;
  send(body: string): unknown;
  hijack(): unknown;
  raw: ServerResponse;
}

/** The part of a Fastify instance that the plugin uses. */
export interface Fastify {
  prefix?: string;
  removeAllContentTypeParsers(): unknown;
  addContentTypeParser(type: string, parser: (request: unknown, payload: Readable) => Promise<unknown>): unknown;
  addHook(name: "onReady", hook: () => Promise<void>): unknown;
  addHook(name: "onClose", hook: () => Promise<void>): unknown;
  all(
    path: string,
    handler: (
      request: { method: string; headers: IncomingHttpHeaders; body: unknown; raw: IncomingMessage },
      reply: Reply,
    ) => unknown,
  ): unknown;
}

/**
 * The inbox, or its dashboard, as a Fastify plugin. The inbox starts and stops with the application, and other routes
 * keep their JSON parsing.
 *
 * @example
 * app.register(toFastifyPlugin(inbox), { prefix: "/webhooks/stripe" });
 */
export function toFastifyPlugin(
  inbox: Inbox | ((request: Request) => Promise<Response>),
): (app: Fastify) => Promise<void> {
  return async (app) => {
    // A plugin's parsers apply only to its own routes.
    app.removeAllContentTypeParsers();
    app.addContentTypeParser("*", async (_, payload) => payload);
    if (typeof inbox === "function") {
      const dashboard: Dashboard = inbox;
      const listener = toNodeHandler((request) => dashboard(request, { mountedAt: app.prefix }));
      for (const path of ["/", "/*"]) app.all(path, ({ raw }, reply) => (reply.hijack(), listener(raw, reply.raw)));
      return;
    }

    app.addHook("onReady", () => inbox.start());
    app.addHook("onClose", () => inbox.stop());

    app.all("/", async ({ method, headers, body }, reply) => {
      const answer = await lifecycleOf(inbox).receive({
        method,
        header: (name) => headers[name]?.toString(),
        body: body instanceof Readable ? body.iterator({ destroyOnReturn: false }) : [],
      });
      return reply.code(answer.status).headers(answer.headers).send(answer.body);
    });
  };
}
