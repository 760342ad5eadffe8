import type { Services } from "../app/services.js";
import { linksOfSession } from "../copy/links.js";
import { writeLinks, type Link } from "../copy/links.sql.js";
import { FRESH_SECONDS, readSurvey, surveyChore, type SurveyKind } from "../copy/surveys.js";
import { referenceAt } from "../events/envelope.js";
import { savePlace } from "../queue/chores.sql.js";
import { listAll } from "../stripe/listing.js";
import type { ReadOptions } from "../stripe/reader.js";
import type { JsonObject } from "../util/json.js";

const LINKS: Record<SurveyKind, (object: JsonObject) => Link[]> = {
  "checkout.session": linksOfSession,
  subscription: (subscription) => [
    { id: String(subscription.id), name: "owner", customerId: referenceAt(subscription, "customer"), value: true },
  ],
};

/** Goes on with a survey from where it stopped, and yields after each page. */
export async function* survey({ db, reader }: Services, kind: SurveyKind, read: ReadOptions): AsyncGenerator<void> {
  const { account } = read;
  const { through, beganAt = Date.now() / 1000, place } = await readSurvey(db, kind, account);
  // A session can complete for a day after it was made. A subscription that the last survey saw is still known.
  const params = through ? { created: { gte: Math.floor(Math.min(through, beganAt) - 2 * FRESH_SECONDS) } } : {};
  for await (const page of listAll(reader, { kind, read, livemode: db.livemode, params, place })) {
    await writeLinks(db, account, page.objects.flatMap(LINKS[kind]));
    await savePlace(db, surveyChore(kind, account), { through, beganAt, place: page.place });
    yield;
  }
  await savePlace(db, surveyChore(kind, account), { through: beganAt });
}
