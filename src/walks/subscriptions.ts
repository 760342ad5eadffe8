import type { Services } from "../app/services.js";
import { comparePage, repair } from "../copy/verify.js";
import { lastKnownChange } from "../copy/writes.js";
import { routeOfFollower } from "../routing/refreshes.js";
import { listObjects, type ListPlace } from "../stripe/listing.js";
import type { ReadOptions } from "../stripe/reader.js";
import { connectedSince } from "./accounts.js";

/** Lists an account's subscriptions, and queues a refresh of each that differs from what the handlers have had. */
export async function* checkSubscriptions(
  services: Services,
  read: ReadOptions,
  place?: ListPlace,
): AsyncGenerator<{ refreshed: number; place: ListPlace }> {
  const { db, reader, registry, monitor } = services;
  const [kind, { account }, history] = ["subscription" as const, read, await services.ready()];
  const routes = registry.followers(kind, account).map((one) => routeOfFollower(one, { kind, account }));
  const first = Math.min(...routes.map((route) => history.firstSecond(route)));
  const since = Math.max(first, await connectedSince(services, read));

  for await (const page of listObjects(reader, { kind, read, livemode: db.livemode, place })) {
    const changed = new Set(page.objects.filter((object) => lastKnownChange(object) >= since).map(({ id }) => id));
    const drift = (await comparePage(services, kind, account, page.objects)).filter(
      ({ id, problem }) => problem !== "missing" || changed.has(id),
    );
    for (const one of drift) {
      monitor.log.warn({ object: one.id }, `The subscription ${one.id} was ${one.problem}, and is being refreshed.`);
      await repair(services, one);
    }
    yield { refreshed: drift.length, place: page.place };
  }
}
