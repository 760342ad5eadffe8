import type { Services } from "../app/services.js";
import { readFact, writeFact } from "../db/facts.sql.js";
import { usageError } from "./exit.js";

// Without a config file, nothing makes two commands agree on `findUser`. One that differs would move subscriptions.

const FACT = "places of users";

function placesOf({ settings: { findUser = ["reference"] } }: Services): string {
  return typeof findUser === "function" ? "a function" : findUser.join();
}

/** For the commands that keep working. */
export async function notePlaces(services: Services): Promise<void> {
  await writeFact(services.db, FACT, placesOf(services));
}

/** For a command that works out whose subscriptions are. */
export async function assertSamePlaces(services: Services): Promise<void> {
  const [theirs, ours] = [await readFact(services.db, FACT), placesOf(services)];
  if (theirs === null || theirs === ours) return;
  throw usageError(
    `The server finds users by ${theirs}, and this command would by ${ours}. ` +
      "Give it the server's STRIPE_INBOX_FIND_USER, or its config file.",
  );
}
