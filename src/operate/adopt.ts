import type { Services } from "../app/services.js";
import { referenceAt } from "../events/envelope.js";
import { Budget } from "../stripe/budget.js";
import type { Kind } from "../stripe/kinds.js";
import { listAll, patientRead } from "../stripe/listing.js";
import { listWhole } from "../stripe/lists.js";
import { Reader } from "../stripe/reader.js";
import { textAt, type JsonObject } from "../util/json.js";
import {
  judgeSubscribers,
  sessionCluesOf,
  type Lists,
  type SessionClues,
  type SubscriberReport,
} from "./adopt-subscribers.js";

/** No bank debit, hold or refund stays unfinished for longer, and the daily round looks as far back. */
const LOOK_BACK_SECONDS = 90 * 24 * 3600;

const UNFINISHED = {
  processing: "a bank debit",
  requires_capture: "a hold",
  pending: "a pending refund",
  requires_action: "a pending refund",
  needs_response: "an open dispute",
  under_review: "an open dispute",
};

/** Money whose events the old endpoint has had, and that reaches a handler once it has moved. */
export interface UnderWay {
  /** The payment's id as handlers get it, or that of a refund or dispute. */
  id: string;
  what: string;
  amount: number;
  currency: string | null;
  beganAt: Date;
}

export interface Adoption {
  subscribers: SubscriberReport;
  underWay: UnderWay[];
}

/** The same services with a reader that keeps its turns in memory, so that nothing reaches the database. */
export function withoutDatabase(services: Services): Services {
  const { apiKey, readsPerSecond, stripeConfig } = services.settings;
  const pace = {
    budget: new Budget(readsPerSecond),
    livemode: services.db.livemode,
    priorityOfCaller: () => "usual" as const,
  };
  return { ...services, reader: new Reader(apiKey, pace, stripeConfig) };
}

/** What a live business has at Stripe that its move to the inbox depends on. It only reads. */
export async function surveyForAdoption(
  { reader, settings, db }: Services,
  onPage: (kind: Kind, objects: number) => void,
): Promise<Adoption> {
  reader.requireKey("adopt");
  const read = patientRead(null);
  const lists: Lists = {
    async *all(kind, params) {
      for await (const { objects } of listAll(reader, { kind, read, livemode: db.livemode, params })) {
        yield* objects;
        onPage(kind, objects.length);
      }
    },
    whole: (name, params) => listWhole(reader, name, params, read),
  };

  const [ofSubscriptions, unpaidOrders] = [new Map<string, SessionClues>(), new Map<unknown, string>()];
  for await (const session of lists.all("checkout.session", {})) {
    const clues = sessionCluesOf(session);
    if (clues) ofSubscriptions.set(...clues);
    else if (session.payment_status === "unpaid")
      unpaidOrders.set(referenceAt(session, "payment_intent"), String(session.id));
  }
  const subscribers = await judgeSubscribers(settings, lists, ofSubscriptions);

  const underWay: UnderWay[] = [];
  const created = { gte: Math.floor(Date.now() / 1000) - LOOK_BACK_SECONDS };
  for (const kind of ["payment_intent", "refund", "dispute"] as const)
    for await (const object of lists.all(kind, kind === "dispute" ? {} : { created })) {
      const what = textAt(UNFINISHED, String(object.status));
      // A PaymentIntent that requires action has told the old endpoint of no money.
      if (!what || (kind === "payment_intent" && object.status === "requires_action")) continue;
      const id = kind === "payment_intent" ? (unpaidOrders.get(object.id) ?? (await invoiceOf(lists, object))) : null;
      underWay.push({
        id: id ?? String(object.id),
        what,
        amount: Number(object.amount) || 0,
        currency: textAt(object, "currency"),
        beganAt: new Date(Number(object.created) * 1000),
      });
    }
  return { subscribers, underWay };
}

async function invoiceOf(lists: Lists, intent: JsonObject): Promise<string | null> {
  const payment = { type: "payment_intent", payment_intent: String(intent.id) } as const;
  return (
    referenceAt(intent, "invoice") ?? referenceAt((await lists.whole("invoice_payment", { payment })).at(-1), "invoice")
  );
}
