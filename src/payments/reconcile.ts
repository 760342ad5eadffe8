import type { Services } from "../app/services.js";
import { listAccounts } from "../copy/accounts.sql.js";
import { linksOfSession, PaymentLinks, type Source } from "../copy/links.js";
import { readLinks, writeLinks, type Link } from "../copy/links.sql.js";
import { queueRefresh } from "../copy/queue.js";
import { customerOf, referenceAt } from "../events/envelope.js";
import { listAll, patientRead, type ListPlace } from "../stripe/listing.js";
import { list, type ListParams } from "../stripe/lists.js";
import { paidAtOf, PAYMENT_KINDS, PAYMENT_RULES, type PaymentKind } from "../stripe/payment-rules.js";
import { type ReadOptions } from "../stripe/reader.js";
import type { JsonObject } from "../util/json.js";
import { tracePayments, type PaymentOfHandler, type PaymentTrace } from "./payments.sql.js";
import type { ReconciledPayment as Reported } from "./reports.sql.js";
import { paymentRow } from "./rows.js";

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
  charge: { lookBack: 90 * DAY, params: {} },
  refund: { lookBack: 90 * DAY, params: {} },
  credit_note: { lookBack: Infinity, params: {} },
  dispute: { lookBack: Infinity, params: {} },
};

export type { PaymentStatus } from "./reports.sql.js";
export type ReconciledPayment = Reported & PaymentOfHandler;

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
  const accounts = await listAccounts(services.db, services.settings.apiKey);
  return accounts
    .filter(({ disconnected }) => !disconnected)
    .flatMap(({ account }) =>
      PAYMENT_KINDS.flatMap((kind) =>
        services.registry.paymentFollowers(kind, account).length > 0 ? { kind, account } : [],
      ),
    );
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
export async function queuePayment(services: Services, payment: ReconciledPayment): Promise<void> {
  const { kind, id, account, handler, amount, currency } = payment;
  const paidAt = payment.paidAt.getTime() / 1000;
  const followers = [{ handler, type: "payment" as const, unlessHistory: true, paidAt }];
  await queueRefresh(services, { kind, id, account }, { followers, shows: { amount, currency, paidAt } });
}

async function judge(
  services: Services,
  { kind, account }: PaymentList,
  objects: JsonObject[],
): Promise<PaymentPage["payments"]> {
  const { db } = services;
  const followers = services.registry.paymentFollowers(kind, account);
  const rows = objects.flatMap((object) => followers.map(({ handler }) => paymentRow(handler, kind, object)));
  const traces = rows.length > 0 ? await tracePayments(db, kind, account, rows) : [];
  return rows.flatMap((row, index) => {
    const trace = traces[index];
    if (!trace) return [];
    const { id, handler, customerId, amount, currency, paidAt } = row;
    const isBack = PAYMENT_RULES[kind].direction === "back";
    const found = {
      paymentId: isBack ? null : id,
      cash: isBack ? -amount : amount,
      total: isBack ? -amount : amount,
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
    return { ...found, ...statusOf(trace) };
  });
}

function statusOf({
  queued,
  state,
  reason,
  erased,
  history,
}: PaymentTrace): Pick<ReconciledPayment, "status" | "reason"> {
  if (state && (queued || !history)) {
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
  return { status: queued ? "handled" : history ? "before" : "missing", reason: null };
}

/** Leaves out the PaymentIntents that a Checkout Session or an invoice made. */
function ownPaymentsFilter(
  services: Services,
  read: ReadOptions,
  created: { gte: number; lt: number },
  inSlices: boolean,
): (intents: JsonObject[]) => Promise<JsonObject[]> {
  let allSourcesKnown = false;
  return async (intents) => {
    const readSources = () =>
      readLinks<Source>(
        services.db,
        read.account,
        "source",
        intents.map(({ id }) => String(id)),
      );
    let known = await readSources();
    if (!inSlices && !allSourcesKnown && intents.length - known.size > ASKED_SINGLY) {
      await learnSources(services, read, { gte: Math.max(0, created.gte - DAY), lt: created.lt + DAY });
      [allSourcesKnown, known] = [true, await readSources()];
    }
    const own: JsonObject[] = [];
    for (const intent of intents) {
      const id = String(intent.id);
      const source =
        known.get(id) ??
        (allSourcesKnown
          ? undefined
          : await new PaymentLinks(services, read).sourceOf(id, customerOf(null, intent), inSlices));
      if (!source?.sessionId && !source?.invoiceIds.length) own.push(intent);
    }
    return own;
  };
}

async function learnSources(
  { db, reader }: Services,
  read: ReadOptions,
  created: { gte: number; lt: number },
): Promise<void> {
  // First, because a Checkout Session goes before the invoice that it made.
  for await (const page of list(reader, "checkout.session", { created, status: "complete" }, read))
    await writeLinks(db, read.account, page.flatMap(linksOfSession));
  for await (const page of list(reader, "invoice_payment", { created, expand: ["data.invoice"] }, read)) {
    const links = page.flatMap((payment): Link<Source>[] => {
      const [id, invoice] = [referenceAt(payment.payment, "payment_intent"), referenceAt(payment, "invoice")];
      return id && invoice
        ? [
            {
              id,
              name: "source",
              customerId: customerOf(null, payment.invoice),
              value: { sessionId: null, invoiceIds: [invoice] },
            },
          ]
        : [];
    });
    await writeLinks(db, read.account, links);
  }
}
