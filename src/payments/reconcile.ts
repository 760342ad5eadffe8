import { queueRefresh } from "../copy/queue.js";
import { customerOf, referenceAt } from "../events/envelope.js";
import { routeOfFollow } from "../routing/refreshes.js";
import type { Services } from "../app/services.js";
import { hasDisconnected, listAccounts } from "../walks/accounts.sql.js";
import { readLinks, writeLinks, type Link } from "../copy/links.sql.js";
import { tracePayments, type PaymentOfHandler, type PaymentTrace } from "./payments.sql.js";
import { listAll, patientRead, type ListPlace } from "../stripe/listing.js";
import { list, type ListParams } from "../stripe/lists.js";
import { isOrganisationKey, type ReadOptions } from "../stripe/reader.js";
import type { JsonObject } from "../util/json.js";
import { linksOfSession, PaymentLinks, type Makers } from "../copy/links.js";
import { paymentFollows, paymentRow } from "../copy/payment-rows.js";
import { paidAtOf, PAYMENT_KINDS, PAYMENT_RULES, type PaymentKind } from "../stripe/payment-rules.js";

const DAY = 24 * 3600;
/** With more unknown PaymentIntents than this on a page, whole lists cost fewer reads than asking for each. */
const ASKED_SINGLY = 10;
const PAYMENT_TIME = "latest_charge.balance_transaction";

/**
 * Stripe lists by when an object was made, and not by when it was paid. `lookBack` is how long before its payment
 * an object can have been made, in seconds. A refund's or dispute's time is its own, but it can end later.
 */
const LISTS: { [K in PaymentKind]: { lookBack: number; params: ListParams[K] } } = {
  "checkout.session": {
    lookBack: 90 * DAY,
    params: { expand: [`data.payment_intent.${PAYMENT_TIME}`, "data.invoice"] },
  },
  invoice: { lookBack: Infinity, params: { status: "paid" } },
  payment_intent: { lookBack: 90 * DAY, params: { expand: [`data.${PAYMENT_TIME}`] } },
  refund: { lookBack: 90 * DAY, params: {} },
  dispute: { lookBack: Infinity, params: {} },
};

/** `"before"` is from before the handler was first seen. */
export type PaymentStatus = "handled" | "skipped" | "waiting" | "dead" | "missing" | "before";

/** What became of one payment, refund or lost dispute, for one handler. */
export interface ReconciledPayment extends PaymentOfHandler {
  kind: PaymentKind;
  status: PaymentStatus;
}

/** One kind in one account. Times are in Unix seconds, and `until` is not included. */
export interface PaymentList {
  kind: PaymentKind;
  account: string | null;
  since: number;
  until: number;
  /** What had ended by this time has been looked at before. */
  checkedAt?: number;
  place?: ListPlace;
  /** It may be cut short at any time, so it does nothing that has to be finished in one go. */
  inSlices?: boolean;
  signal?: AbortSignal;
}

export interface PaymentPage {
  payments: ReconciledPayment[];
  place: ListPlace;
}

/** The kinds and accounts that have a payment handler. */
export async function paymentLists(services: Services): Promise<Pick<PaymentList, "kind" | "account">[]> {
  const accounts = await readableAccounts(services);
  return accounts.flatMap((account) =>
    PAYMENT_KINDS.flatMap((kind) => (paymentFollows(services, kind, account).length > 0 ? { kind, account } : [])),
  );
}

/** The key's own account, and the connected ones that events have come from and that have not disconnected. */
export async function readableAccounts({ db, settings }: Services): Promise<(string | null)[]> {
  const readable: (string | null)[] = [];
  for (const { account } of await listAccounts(db))
    if (account === null ? !isOrganisationKey(settings.apiKey) : !(await hasDisconnected(db, account)))
      readable.push(account);
  return readable;
}

/** Lists payments from Stripe, a page at a time, and says what became of each. It depends on no event. */
export async function* listPayments(services: Services, job: PaymentList): AsyncGenerator<PaymentPage> {
  const { db, reader } = services;
  const { kind, account, since, until, place } = job;
  const { lookBack, params } = LISTS[kind];
  const earliest = Math.max(since, job.checkedAt ?? 0) - lookBack;
  const created = {
    gte: Math.floor(Math.max(PAYMENT_RULES[kind].direction === "back" ? since : 0, earliest)),
    lt: Math.ceil(until),
  };
  const read = patientRead(account, job.signal);
  const ownPayments =
    kind === "payment_intent" ? ownPaymentsFilter(services, read, created, job.inSlices === true) : undefined;

  for await (const page of listAll(reader, {
    kind,
    read,
    place,
    livemode: db.livemode,
    params: { ...params, created },
  })) {
    const paid = page.objects.filter(
      (object) => PAYMENT_RULES[kind].isPaid(object) && paidAtOf(object) >= since && paidAtOf(object) < until,
    );
    yield { payments: await judge(services, job, ownPayments ? await ownPayments(paid) : paid), place: page.place };
  }
}

/** Gives a payment that is missing its run. */
export async function queuePayment(
  services: Services,
  { kind, id, account, handler, paidAt }: ReconciledPayment,
): Promise<void> {
  await queueRefresh(
    services,
    { kind, id, account },
    { follows: [{ handler, trigger: "payment", limited: true, paidAt: paidAt.getTime() / 1000 }] },
  );
}

async function judge(
  services: Services,
  { kind, account }: PaymentList,
  objects: JsonObject[],
): Promise<PaymentPage["payments"]> {
  const { db } = services;
  const history = await services.ready();
  const follows = paymentFollows(services, kind, account);
  const rows = objects.flatMap((object) =>
    follows.map(({ handler }) => paymentRow(db.livemode, handler, kind, object)),
  );
  const traces = rows.length > 0 ? await tracePayments(db, kind, account, rows) : [];
  return rows.flatMap((row, index) => {
    const trace = traces[index];
    if (!trace) return [];
    const { id, handler, customerId, amount, currency, paidAt } = row;
    const isHistory = paidAt < history.firstSecond(routeOfFollow({ handler, trigger: "payment" }, { kind, account }));
    const found = {
      kind,
      id,
      account,
      customerId,
      userId: trace.userId,
      amount,
      currency,
      paidAt: new Date(paidAt * 1000),
      handler,
    };
    return { ...found, ...statusOf(trace, isHistory) };
  });
}

function statusOf(
  { queued, state, reason, erased }: PaymentTrace,
  isHistory: boolean,
): Pick<ReconciledPayment, "status" | "reason"> {
  if (state && (queued || !isHistory)) {
    const statuses = {
      done: "handled",
      skipped: "skipped",
      dead: "dead",
      pending: "waiting",
      running: "waiting",
    } as const;
    return { status: statuses[state], reason };
  }
  if (erased) return { status: "skipped", reason: "Its customer has been erased." };
  // Format 1 kept only the key of a run that it pruned.
  return { status: queued ? "handled" : isHistory ? "before" : "missing", reason: null };
}

/** Leaves out the PaymentIntents that a Checkout Session or an invoice made. */
function ownPaymentsFilter(
  services: Services,
  read: ReadOptions,
  created: { gte: number; lt: number },
  inSlices: boolean,
): (intents: JsonObject[]) => Promise<JsonObject[]> {
  let allMakersKnown = false;
  return async (intents) => {
    const readMakers = () =>
      readLinks<Makers>(
        services.db,
        read.account,
        "makers",
        intents.map(({ id }) => String(id)),
      );
    let known = await readMakers();
    if (!inSlices && !allMakersKnown && intents.length - known.size > ASKED_SINGLY) {
      await learnMakers(services, read, { gte: Math.max(0, created.gte - DAY), lt: created.lt + DAY });
      [allMakersKnown, known] = [true, await readMakers()];
    }
    const own: JsonObject[] = [];
    for (const intent of intents) {
      const id = String(intent.id);
      const makers =
        known.get(id) ??
        (allMakersKnown
          ? undefined
          : await new PaymentLinks(services, read).makersOf(id, customerOf(null, intent), inSlices));
      if (!makers?.sessionId && !makers?.invoiceIds.length) own.push(intent);
    }
    return own;
  };
}

async function learnMakers(
  { db, reader }: Services,
  read: ReadOptions,
  created: { gte: number; lt: number },
): Promise<void> {
  // First, because a Checkout Session goes before the invoice that it made.
  for await (const page of list(reader, "checkout.session", { created, status: "complete" }, read))
    await writeLinks(db, read.account, page.flatMap(linksOfSession));
  for await (const page of list(reader, "invoice_payment", { created, expand: ["data.invoice"] }, read)) {
    const links = page.flatMap((payment): Link<Makers>[] => {
      const [id, invoice] = [referenceAt(payment.payment, "payment_intent"), referenceAt(payment, "invoice")];
      return id && invoice
        ? [
            {
              id,
              name: "makers",
              customerId: customerOf(null, payment.invoice),
              value: { sessionId: null, invoiceIds: [invoice] },
            },
          ]
        : [];
    });
    await writeLinks(db, read.account, links);
  }
}
