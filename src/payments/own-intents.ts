import type { Services } from "../app/services.js";
import { linksOfSession, PaymentLinks, type Source } from "../copy/links.js";
import { readLinks, writeLinks, type Link } from "../copy/links.sql.js";
import { customerOf, referenceAt } from "../events/envelope.js";
import { list } from "../stripe/lists.js";
import type { ReadOptions } from "../stripe/reader.js";
import type { JsonObject } from "../util/json.js";
import { PaymentFinder } from "./find.js";

const DAY = 24 * 3600;
/** With more unknown PaymentIntents than this on a page, whole lists cost fewer reads than asking for each. */
const ASKED_SINGLY = 10;

interface Created {
  gte: number;
  lt: number;
}

/** What made each PaymentIntent, by id. Only one that nothing made is a payment of its own. */
export type Makers = (intents: JsonObject[]) => Promise<Map<string, "nothing" | "other" | "undecided">>;

/** With `created`, it may read whole lists of that time, which must be finished in one go. */
export function makersOfIntents(services: Services, read: ReadOptions, created?: Created): Makers {
  let hasListed = false;
  return async (intents) => {
    // Before the basil release of the API, a PaymentIntent names its invoice.
    const ids = intents.filter(({ invoice }) => !invoice).map(({ id }) => String(id));
    const readSources = () => readLinks<Source>(services.db, read.account, "source", ids);
    let known = await readSources();
    if (created && !hasListed && ids.length - known.size > ASKED_SINGLY) {
      await learnSources(services, read, { gte: Math.max(0, created.gte - DAY), lt: created.lt + DAY });
      [hasListed, known] = [true, await readSources()];
    }

    const finder = new PaymentFinder(services, new PaymentLinks(services, read));
    async function makerOf(intent: JsonObject) {
      const source = known.get(String(intent.id));
      if (intent.invoice || source?.sessionId || source?.invoiceIds.length) return "other";
      // A sign-up's invoice comes after its money, so the lists may not have it yet.
      const mayBeEarly =
        intent.setup_future_usage === "off_session" && Number(intent.created) > Date.now() / 1000 - DAY;
      if (source || (hasListed && !mayBeEarly)) return "nothing";
      const maker = await finder.makerOf(intent);
      return typeof maker === "string" ? maker : "other";
    }
    const makers: Awaited<ReturnType<Makers>> = new Map();
    for (const intent of intents) makers.set(String(intent.id), await makerOf(intent));
    return makers;
  };
}

async function learnSources({ db, reader }: Services, read: ReadOptions, created: Created): Promise<void> {
  // First, because a Checkout Session goes before the invoice that it made.
  for await (const page of list(reader, "checkout.session", { created, status: "complete" }, read))
    await writeLinks(db, read.account, page.flatMap(linksOfSession));
  for await (const page of list(reader, "invoice_payment", { created, expand: ["data.invoice"] }, read)) {
    const links = page.flatMap((payment): Link<Source>[] => {
      const [id, invoice] = [referenceAt(payment.payment, "payment_intent"), referenceAt(payment, "invoice")];
      if (!id || !invoice || payment.status === "canceled") return [];
      const value = { sessionId: null, invoiceIds: [invoice] };
      return [{ id, name: "source", customerId: customerOf(null, payment.invoice), value }];
    });
    await writeLinks(db, read.account, links);
  }
}
