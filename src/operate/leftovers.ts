import * as z from "zod";
import type { Services } from "../app/services.js";
import { readFact, writeFact } from "../db/facts.sql.js";
import { eraseTraces, findTraces } from "./erase.sql.js";
import { findLeftovers } from "./leftovers.sql.js";

const PLACE = "leftovers";
/** How far it has looked, and an event of each customer whose runs had not ended then. */
const place = z.object({ since: z.string().nullable().default(null), waiting: z.array(z.string()).default([]) });

/**
 * An application often erases a user and then deletes the customer, and Stripe's events for that have the email again.
 * What arrives about an erased customer who is deleted at Stripe is erased too, once its runs have ended.
 */
export async function eraseLeftovers({ db }: Services): Promise<void> {
  const { since, waiting } = place.parse(JSON.parse((await readFact(db, PLACE)) ?? "{}"));
  const { found, through } = await findLeftovers(db, since, waiting);
  if (through === null) return;
  const still: string[] = [];
  for (const { customerId, seq } of found.filter(({ isDeleted }) => isDeleted)) {
    const traces = await findTraces(db, { text: customerId, email: null, customerIds: [customerId], objectIds: [] });
    if (traces?.unfinished === 0) await eraseTraces(db, traces);
    else still.push(seq);
  }
  await writeFact(db, PLACE, JSON.stringify({ since: through, waiting: still }));
}
