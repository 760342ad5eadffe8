import { expect } from "vitest";
import { moveClock } from "./clock.js";
import { gate, newPool, open } from "./inbox.js";

const LEASE_MS = 15_000;

/**
 * Another inbox with these options works until `count` attempts have called `hang`, and then loses its database for
 * good. So its runs stay as a crash leaves them. The clock is then moved past their leases.
 */
export async function crashInHandlers(options, handlersFor, count = 1) {
  const held = gate();
  let hanging = 0;
  const handlers = handlersFor(() => (hanging++, held.pass()));
  const database = newPool(1);
  const { inbox } = await open({ ...options, handlers, database, worker: false, leaseMs: LEASE_MS });
  const drained = inbox.drain().catch(() => {});
  await expect.poll(() => hanging).toBe(count);
  const lost = new Error("The database is out of reach.");
  database.connect = (callback) => (callback ? callback(lost) : Promise.reject(lost));
  await inbox.stop({ timeoutMs: 0 });
  await drained;
  await database.end();
  await moveClock(LEASE_MS + 1000);
}

/** With this lease, a worker does not renew in the time of a test. So it looks frozen once the clock has moved. */
export const SLOW_RENEWAL = { leaseMs: 600_000 };

/** Another inbox takes over the running attempt of one that has `SLOW_RENEWAL`, which does not notice. */
export async function takeOver(t) {
  await moveClock(SLOW_RENEWAL.leaseMs + 1000);
  const { inbox } = await open({ schema: t.schema });
  await inbox.start();
  await expect.poll(t.attempts).toContain("crashed");
}
