import * as z from "zod";
import type { Services } from "../app/services.js";
import { EXPANSIONS, isUnderWay } from "../payments/listed.js";
import { listAll, listPlace } from "../stripe/listing.js";
import { fetchObject } from "../stripe/objects.js";
import type { PaymentKind } from "../stripe/payment-rules.js";
import type { ReadOptions } from "../stripe/reader.js";
import type { JsonObject } from "../util/json.js";
import { unseenUnderWay, writeUnderWay, type Watched } from "./under-way.sql.js";

const DAY = 24 * 3600;
/** Up to this many that have left their list are fetched singly, and not looked for in older pages. */
const FETCHED_SINGLY = 10;

/** How long after an object was made its money can move, or come back. */
export const LOOK_BACK_SECONDS: Record<PaymentKind, number> = {
  "checkout.session": 90 * DAY,
  invoice: Infinity,
  payment_intent: 90 * DAY,
  charge: 90 * DAY,
  refund: 90 * DAY,
  dispute: Infinity,
  credit_note: Infinity,
};

/** A place in the lists of one kind. `step` counts the lists, and `after` is a place among those fetched singly. */
export const stepPlace = listPlace.extend({ step: z.number().default(0), olderPages: z.number().optional() });
export type StepPlace = z.output<typeof stepPlace>;

export interface Listing extends Watched {
  kind: PaymentKind;
  read: ReadOptions;
  /** What was made from this time on is new. In Unix seconds. */
  from: number;
  /** It also gives what was under way, and is in none of the lists. */
  followsUp: boolean;
  place?: StepPlace;
}

/** Pages of what is new, and of what is or was under way. The caller notes each with `watch` before the next comes. */
export async function* newAndUnderWay(
  { db, reader }: Services,
  job: Listing,
): AsyncGenerator<{ objects: JsonObject[]; place: StepPlace }> {
  const { kind, read, place = { step: 0, list: 0 } } = job;
  const from = Math.floor(Math.max(0, job.from));
  const statuses = kind === "invoice" && from > 0 ? (["draft", "open", "uncollectible"] as const) : [];
  const filters = [{ created: { gte: from } }, ...statuses.map((status) => ({ status }))];
  const expand = EXPANSIONS[kind].map((path) => `data.${path}`);
  const pagesOf = (step: number, filter: object) =>
    listAll(reader, {
      kind,
      read,
      livemode: db.livemode,
      params: { expand, status: undefined, ...filter },
      place: step === place.step ? place : undefined,
    });

  for (const [step, filter] of filters.entries())
    if (step >= place.step)
      for await (const page of pagesOf(step, filter)) yield { ...page, place: { ...page.place, step } };
  if (!job.followsUp) return;

  // The other kinds have no list by status. Older pages are read while they have cost less than fetching the rest.
  let step = filters.length;
  let { olderPages = 0 } = place;
  const isWorthAPage = async (): Promise<boolean> => {
    const enough = Math.max(FETCHED_SINGLY, olderPages) + 1;
    return (await unseenUnderWay(db, job, enough)).length === enough;
  };
  if (step >= place.step && kind !== "invoice" && from > 0 && (await isWorthAPage()))
    for await (const page of pagesOf(step, { created: { lt: from } })) {
      yield { ...page, place: { ...page.place, step, olderPages: ++olderPages } };
      if (!(await isWorthAPage())) break;
    }

  let after = ++step === place.step ? place.after : undefined;
  const nextIds = (): Promise<string[]> => unseenUnderWay(db, job, FETCHED_SINGLY, after);
  for (let ids = await nextIds(); ids.length > 0; ids = await nextIds())
    for (after of ids) {
      const object = await fetchObject(reader, kind, after, read, EXPANSIONS[kind]);
      const objects = object && object.deleted !== true ? [object] : [];
      if (objects.length === 0) await writeUnderWay(db, job, { kept: [], unread: [], ended: [after] });
      yield { objects, place: { step, list: 0, after } };
    }
}

/**
 * Keeps the objects that are under way, and the `waiting` ones. Of the others it forgets those that are not `unread`.
 * An unread one stays as it is, since the time of its payment depends on whether it has been seen under way.
 */
export function watch(
  { db }: Services,
  job: Watched & { kind: PaymentKind },
  objects: JsonObject[],
  waiting: Set<string>,
  unread: Set<string> | "all",
): Promise<void> {
  const { kind, beganAt } = job;
  const isGivenUp = ({ status, created }: JsonObject): boolean =>
    status !== "processing" && Number(created) < beganAt - LOOK_BACK_SECONDS[kind];
  const kept = new Set(objects.filter((one) => isUnderWay(kind, one) && !isGivenUp(one)).map(({ id }) => String(id)));
  const others = objects.map(({ id }) => String(id)).filter((id) => !kept.has(id) && !waiting.has(id));
  const isUnread = (id: string): boolean => unread === "all" || unread.has(id);
  return writeUnderWay(db, job, {
    kept: [...new Set([...kept, ...waiting])],
    unread: unread === "all" ? [] : others.filter(isUnread),
    ended: others.filter((id) => !isUnread(id)),
  });
}
