import * as next from "next/server.js";
import type { Inbox } from "../inbox.js";
import { lifecycleOf } from "../lifecycle/internals.js";
import type { Platform } from "../lifecycle/lifecycle.js";
import { fromRequest, toResponse } from "../receive/fetch.js";

export { toCronHandler, type CronOptions } from "./cron.js";

/**
 * The inbox as a route of the App Router. It answers at once, and runs the handlers in `after()`. Before
 * Next.js 15.1 there is no `after()`, and it works as `inbox.fetch` does.
 *
 * @example
 * export const POST = toNextHandler(inbox);
 */
export function toNextHandler(inbox: Inbox): (request: Request) => Promise<Response> {
  // Looked up by name, since a bundler warns of an import that an older version lacks.
  const later: Platform["later"] = Reflect.get(next, "after");
  return async (request) => toResponse(await lifecycleOf(inbox).receive(fromRequest(request), { later }));
}
