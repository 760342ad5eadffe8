import type { Services } from "../services.js";
import { writeCopy } from "../store/objects.js";
import { listObjects } from "../stripe/listing.js";
import type { ReadOptions } from "../stripe/reader.js";
import { codeOf } from "../util/errors.js";
import { toWrite } from "./writes.js";

/**
 * Access is derived from all of a customer's subscriptions, and some may be older than the inbox. Without them, the
 * end of one would take away what another pays for. Like a backfill, this only fills gaps and runs no handler.
 */
export async function copySubscriptionsOf(services: Services, customer: string, read: ReadOptions): Promise<void> {
  const { db, reader } = services;
  try {
    for await (const page of listObjects(reader, "subscription", read, { customer })) {
      for (const object of page) {
        await writeCopy(
          db,
          null,
          toWrite(services, { kind: "subscription", id: String(object.id), account: read.account }, object),
        );
      }
    }
  } catch (error) {
    if (codeOf(error) !== "resource_missing") throw error; // Otherwise the customer has been deleted.
  }
}
