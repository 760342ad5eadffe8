import type { Services } from "../app/services.js";
import { hasExpansions, readCopy, type StoredCopy } from "../copy/objects.sql.js";
import { queueRefresh } from "../copy/queue.js";
import { runsAbout } from "../copy/runs.sql.js";
import type { Decide } from "../queue/attempt.js";
import { Decision, waiting } from "../queue/outcomes.js";
import { endedWell, type ClaimedRun } from "../queue/run.js";
import type { Target } from "../routing/refreshes.js";
import { parseKind } from "../stripe/kinds.js";

/** The copy of a run's object. The run waits if that was written by code that expands less, as old code may. */
export async function copyForRun(
  services: Services,
  name: string,
  run: ClaimedRun,
  decide: Decide,
): Promise<{ target: Target; copy: StoredCopy }> {
  const { db, registry, settings } = services;
  const target = { kind: parseKind(run.kind), id: run.objectId ?? "", account: run.account };
  const copy = (await readCopy(db, target)) ?? decide(new Decision("giveUp", "The copy of its object is gone."));
  if (hasExpansions(copy, settings.expand[target.kind] ?? [])) return { target, copy };

  const refreshing = (await runsAbout(db, target)).some(({ type, state }) => type === "refresh" && !endedWell(state));
  const followers = registry.followers(target.kind, target.account).filter(({ handler }) => handler === name);
  if (!refreshing) await queueRefresh(services, target, { followers });
  const reason = "It waits for a copy that has the fields in the expand option.";
  return decide(waiting(run, { for: "refresh", about: [target.id] }, reason));
}
