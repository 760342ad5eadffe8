import { newMemory, type Host } from "../app/host.js";
import type { Inbox } from "../inbox.js";
import { lifecycleOf, withHost } from "../lifecycle/internals.js";
import { InboxError } from "../util/errors.js";

/** The part of a Worker's `ExecutionContext` that the inbox uses. */
export interface WorkerContext {
  waitUntil(work: Promise<unknown>): void;
}

export interface WorkerHandler<Env> {
  /** The webhook endpoint. It answers at once, and runs the handlers in `waitUntil`. */
  fetch: (request: Request, env: Env, context: WorkerContext) => Promise<Response>;
  /** For a cron trigger: it retries, rescues and recovers. */
  scheduled: (controller: unknown, env: Env, context: WorkerContext) => Promise<void>;
  /**
   * Lends this request's inbox, for `sync`, `objects` or the dashboard.
   *
   * @example
   * const order = await stripe.use(c.env, c.executionCtx, (inbox) => inbox.sync("checkout.session", id));
   */
  use: <T>(env: Env, context: WorkerContext, work: (inbox: Inbox) => T | Promise<T>) => Promise<T>;
}

/**
 * The inbox as a Cloudflare Worker. A connection cannot outlive its request there, so each request gets a new inbox.
 *
 * @example
 * export default toWorkerHandler((env: Env) => createInbox({ database: env.HYPERDRIVE.connectionString, handlers }));
 *
 * @example
 * const webhooks = toWorkerHandler(makeInbox);
 * const app = new Hono().post("/webhooks/stripe", (c) => webhooks.fetch(c.req.raw, c.env, c.executionCtx));
 * export default { fetch: app.fetch, scheduled: webhooks.scheduled };
 */
export function toWorkerHandler<Env>(make: (env: Env) => Inbox): WorkerHandler<Env> {
  const memory = newMemory();

  const use: WorkerHandler<Env>["use"] = async (env, context, work) => {
    const tasks: Promise<void>[] = [];
    const host: Host = { memory, perRequest: true, later: (task) => void tasks.push(task()) };
    const inbox = withHost(host, () => make(env));
    const lifecycle = lifecycleOf(inbox);
    if (lifecycle.services.host !== host) {
      throw new InboxError(
        "invalid_option",
        "toWorkerHandler(): its function must call createInbox each time, and return that inbox.",
      );
    }
    try {
      return await work(inbox);
    } finally {
      context.waitUntil(Promise.allSettled(tasks).then(() => lifecycle.endRequest()));
    }
  };

  return {
    use,
    fetch: (request, env, context) => use(env, context, (inbox) => inbox.fetch(request)),
    async scheduled(_, env, context) {
      await use(env, context, (inbox) => lifecycleOf(inbox).workOnSchedule());
    },
  };
}
