import * as z from "zod";
import { readEnvelope, type Envelope } from "../../events/envelope.js";
import { EXPORT_FORMAT } from "../../operate/export.js";
import { isKind } from "../../stripe/kinds.js";
import { InboxError } from "../../util/errors.js";
import { at, isObject, type JsonObject } from "../../util/json.js";
import type { FakeAccount } from "./account.js";

/** Events that are further apart than this had time to be handled in between. */
const STAGE_GAP_MS = 60_000;

const exportFile = z.object({
  stripe_inbox_export: z.literal(EXPORT_FORMAT),
  events: z.array(z.unknown()),
  objects: z.array(
    z.object({ account: z.string().nullable(), object: z.looseObject({ id: z.string(), object: z.string() }) }),
  ),
});

interface Export {
  /** Oldest first. */
  events: Envelope[];
  /** As they were when they were exported. */
  objects: z.output<typeof exportFile>["objects"];
}

/** All of it becomes test mode. */
export function readExport(content: unknown): Export {
  const inTestMode = JSON.parse(JSON.stringify(content ?? null), (key, value: unknown) =>
    key === "livemode" ? false : value,
  );
  const file = exportFile.safeParse(inTestMode).data;
  const events = file?.events.flatMap((event) => readEnvelope(JSON.stringify(event)) ?? []);
  if (!file || events?.length !== file.events.length)
    throw new InboxError(
      "invalid_option",
      "That is not a file that this release's `stripe-inbox export` writes. To post a plain event, use `send`.",
    );
  return { events, objects: file.objects };
}

/**
 * Raises the events again, with their own ids and content. Each object goes through the states that its events show.
 */
export async function playExport(stripe: FakeAccount, { events, objects }: Export): Promise<void> {
  const times = [
    ...objects.map(({ object }) => Number(object.created) * 1000),
    ...events.map(({ created }) => created.getTime()),
  ];
  await stripe.beforePast(new Date(Math.min(Date.now(), ...times.filter(Number.isFinite))));

  const thinOnly = events.every(({ format }) => format === "thin");
  const firstOf = new Map(events.toReversed().map((event) => [event.objectId, event]));
  const made = new Set<object>();
  const show = (exported: Export["objects"][number], state: unknown): void => {
    const { object, account } = exported;
    if (!isKind(object.object)) return;
    const how = { event: false as const, account: account ?? undefined };
    const fields = { ...object, ...(isObject(state) && withoutShortLists(state)) };
    if (made.has(exported)) stripe.update(object.id, fields, how);
    else stripe.create(object.object, fields, how);
    made.add(exported);
    if (fields.deleted === true) stripe.delete(object.id, how);
  };

  for (const [index, envelope] of events.entries()) {
    const ms = envelope.created.getTime();
    if (ms - Number(events[index - 1]?.created) > STAGE_GAP_MS) await stripe.deliver();
    for (const exported of objects) {
      const isDue = !made.has(exported) && !(Number(exported.object.created) * 1000 > ms + STAGE_GAP_MS);
      const shown = envelope.objectId === exported.object.id ? envelope : isDue && firstOf.get(exported.object.id);
      const deleted =
        shown && shown.type.endsWith(`${exported.object.object}.deleted`) && exported.object.deleted === true;
      if (shown || isDue)
        show(exported, shown && { ...Object(at(shown.event, "data", "object")), deleted: deleted || undefined });
    }
    stripe.raise(envelope, thinOnly);
  }
  for (const exported of objects) show(exported, null);
}

/** An event holds only the first page of a list, where the exported object has all of it. */
function withoutShortLists(snapshot: JsonObject): JsonObject {
  return Object.fromEntries(Object.entries(snapshot).filter(([, value]) => at(value, "has_more") !== true));
}
