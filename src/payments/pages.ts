import type { Services } from "../app/services.js";
import { intentsIn, type PaymentLinks } from "../copy/links.js";
import type { Kind } from "../stripe/kinds.js";
import { list } from "../stripe/lists.js";
import { asTyped } from "../stripe/objects.js";
import type { ReadOptions } from "../stripe/reader.js";
import { ifForbidden } from "../stripe/refusals.js";
import { BEFORE_BASIL } from "../stripe/versions.js";
import { at, isObject, type JsonObject } from "../util/json.js";

/** Where a listed invoice carries what was brought for it, on its way to its refresh. */
const BROUGHT = "stripe-inbox:brought";
/** A page of PaymentIntents that has fewer of the wanted ones is the last. The rest are fetched singly. */
const WORTH_A_PAGE = 5;

/** What a page has brought for one invoice, beside the invoice itself. */
interface Brought {
  payments?: JsonObject[];
  intents: JsonObject[];
}

interface PaymentsOfPages {
  /** What the list must expand for this. */
  expand: string[];
  bring(page: JsonObject[]): Promise<JsonObject[]>;
}

/** In a burst, the PaymentIntents of a page of invoices are listed too. Both lists are newest first, and keep step. */
export function paymentsOfPages({ registry, reader }: Services, kind: Kind, read: ReadOptions): PaymentsOfPages {
  if (kind !== "invoice" || registry.paymentFollowers(kind, read.account).length === 0)
    return { expand: [], bring: async (page) => page };

  const isCopied = reader.expansionsOf(kind).some((path) => path.startsWith("payments"));
  const listed = new Map<string, JsonObject>();
  let lastWanted: string | undefined;

  async function listIntents(wanted: string[]): Promise<void> {
    for (const id of listed.keys()) if (!wanted.includes(id)) listed.delete(id);
    const missing = new Set(wanted.filter((id) => !listed.has(id)));
    const [newest] = missing;
    const before = wanted[wanted.indexOf(newest ?? "") - 1] ?? lastWanted;
    lastWanted = wanted.at(-1) ?? lastWanted;
    if (missing.size < WORTH_A_PAGE || !newest) return;
    // A list leaves out the one that it starts after. So only the very first is fetched singly.
    if (!before) missing.delete(newest);
    const params = { starting_after: before ?? newest, expand: ["data.latest_charge"] };
    for await (const page of list(reader, "payment_intent", params, read)) {
      for (const intent of page) listed.set(String(intent.id), intent);
      const found = page.filter(({ id }) => missing.delete(String(id)));
      if (found.length < WORTH_A_PAGE || missing.size < WORTH_A_PAGE) break;
    }
  }

  return {
    expand: BEFORE_BASIL ? [] : ["payments"],
    async bring(page) {
      const wanted = page.filter(({ status }) => status === "paid").flatMap(intentsOfListed);
      // A restricted key need not be able to read them.
      await listIntents(wanted).catch(ifForbidden(null));
      return page.map((invoice) => {
        const intents = intentsOfListed(invoice).map((id) => listed.get(id) ?? {});
        const brought: Brought = {
          payments: paymentsOf(invoice),
          intents: intents.filter(({ status }) => status === "succeeded"),
        };
        return { ...invoice, payments: isCopied ? invoice.payments : undefined, [BROUGHT]: brought };
      });
    },
  };
}

/** Tells `links` what was brought for a listed object, and gives the object as Stripe has it. */
export function takeBrought(links: PaymentLinks, { [BROUGHT]: brought, ...object }: JsonObject): JsonObject {
  if (!isObject(brought)) return object;
  const { payments, intents } = asTyped<Brought>(brought);
  if (payments) links.knowPayments(String(object.id), payments);
  for (const intent of intents) links.knowIntent(intent);
  return object;
}

/** Undefined unless they are all there. */
function paymentsOf({ payments }: JsonObject): JsonObject[] | undefined {
  const all = at(payments, "data");
  return Array.isArray(all) && at(payments, "has_more") === false ? all.filter(isObject) : undefined;
}

/** Before the basil release of the API, an invoice names its PaymentIntent itself. */
function intentsOfListed(invoice: JsonObject): string[] {
  return intentsIn(paymentsOf(invoice) ?? [{ payment: invoice }]);
}
