import type { IncomingHttpHeaders } from "node:http";
import { Readable } from "node:stream";
import { coreOf, type Inbox } from "../inbox.js";

interface Reply {
  code(status: number): Reply;
  headers(headers: Record<string, string>): Reply;
  send(body: string): unknown;
}

/** The part of a Fastify instance that the plugin uses. */
interface Fastify {
  removeAllContentTypeParsers(): unknown;
  addContentTypeParser(type: string, parser: (request: unknown, payload: Readable) => Promise<unknown>): unknown;
  addHook(name: "onReady", hook: () => Promise<void>): unknown;
  addHook(name: "onClose", hook: () => Promise<void>): unknown;
  all(
    path: string,
    handler: (request: { method: string; headers: IncomingHttpHeaders; body: unknown }, reply: Reply) => unknown,
  ): unknown;
}

/**
 * The inbox as a Fastify plugin, which starts and stops with the application. Other routes keep their JSON parsing.
 *
 * @example
 * app.register(toFastifyPlugin(inbox), { prefix: "/webhooks/stripe" });
 */
export function toFastifyPlugin(inbox: Inbox): (app: Fastify) => Promise<void> {
  return async (app) => {
    // A plugin's parsers apply only to its own routes.
    app.removeAllContentTypeParsers();
    app.addContentTypeParser("*", async (_, payload) => payload);
    app.addHook("onReady", () => inbox.start());
    app.addHook("onClose", () => inbox.stop());

    app.all("/", async ({ method, headers, body }, reply) => {
      const answer = await coreOf(inbox).receive({
        method,
        header: (name) => headers[name]?.toString(),
        body: body instanceof Readable ? body.iterator({ destroyOnReturn: false }) : [],
      });
      return reply.code(answer.status).headers(answer.headers).send(answer.body);
    });
  };
}
