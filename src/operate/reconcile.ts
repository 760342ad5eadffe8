import type { Services } from "../app/services.js";
import { noteMissing } from "../payments/payments.sql.js";
import {
  listPayments,
  paymentLists,
  queuePayment,
  type PaymentStatus,
  type ReconciledPayment,
} from "../payments/reconcile.js";
import type { PaymentKind } from "../stripe/payment-rules.js";
import { InboxError } from "../util/errors.js";

const DEFAULT_DAYS = 30;
const WORST_FIRST: PaymentStatus[] = ["missing", "dead", "waiting", "skipped", "handled", "before"];

export interface ReconcileOptions {
  /** By when the money moved. Default: 30 days before `until`. */
  since?: Date;
  /** Not included. Default: now. */
  until?: Date;
  /** Queues what is missing. */
  repair?: boolean;
  /** Gets the payments as they are read. The result's `payments` then stays empty, so memory does not grow. */
  onPage?: (payments: ReconciledPayment[]) => unknown;
}

/** Of one kind in one currency. Each payment counts once, under the worst status among its handlers. */
export interface PaymentTotal {
  currency: string | null;
  kind: PaymentKind;
  count: number;
  /** In the currency's smallest unit. */
  amount: number;
  statuses: Record<PaymentStatus, number>;
}

export interface Reconciliation {
  since: Date;
  until: Date;
  /** No payment is missing or dead. */
  ok: boolean;
  totals: PaymentTotal[];
  /** One for each payment and handler. */
  payments: ReconciledPayment[];
  /** How many `repair` has queued. They count as waiting. */
  queued: number;
}

/** Lists from Stripe what was paid, refunded or lost in a period, and says what became of each. */
export async function reconcile(services: Services, options: ReconcileOptions): Promise<Reconciliation> {
  services.reader.requireKey("Reconciliation");
  // Stripe's clock may be a little ahead of ours.
  const { until = new Date(Date.now() + 60_000), since = new Date(until.getTime() - DEFAULT_DAYS * 86_400_000) } =
    options;
  if (since >= until) throw new InboxError("invalid_option", "reconcile: since must be before until.");
  if (![...services.registry.handlers.values()].some(({ trigger }) => trigger === "payment"))
    throw new InboxError(
      "missing_setting",
      "Reconciliation needs a payment handler, such as onCheckoutPaid or onInvoicePaid.",
    );
  await services.ready();

  const [totals, kept] = [new Map<string, PaymentTotal>(), new Array<ReconciledPayment>()];
  const { repair, onPage = (page) => kept.push(...page) } = options;
  const period = { since: since.getTime() / 1000, until: until.getTime() / 1000 };
  let queued = 0;
  for (const one of await paymentLists(services)) {
    for await (const { payments } of listPayments(services, { ...one, ...period })) {
      for (const payment of repair ? payments.filter(({ status }) => status === "missing") : []) {
        await queuePayment(services, payment);
        Object.assign(payment, { status: "waiting", reason: "It was missing, and has been queued." });
        queued++;
      }
      await noteWhatIsMissing(services, payments);
      addUp(totals, payments);
      await onPage(payments);
    }
  }
  const sorted = [...totals].sort(([a], [b]) => a.localeCompare(b)).map(([, total]) => total);
  const ok = sorted.every(({ statuses }) => statuses.missing + statuses.dead === 0);
  return { since, until, ok, totals: sorted, payments: kept, queued };
}

/** So that the dashboard and `status` know of it too. The newest payments are left to their deliveries. */
function noteWhatIsMissing({ db }: Services, page: ReconciledPayment[]): Promise<void> {
  const missing = page.filter(({ status, paidAt }) => status === "missing" && paidAt.getTime() < Date.now() - 60_000);
  return noteMissing(db, missing);
}

/** What a handler would get if it were run on all of a kind's history. */
export async function unhandledPayments(
  services: Services,
  job: { kind: PaymentKind; account: string | null; run: string[] },
): Promise<PaymentTotal[]> {
  const totals = new Map<string, PaymentTotal>();
  for await (const { payments } of listPayments(services, { ...job, since: 0, until: Date.now() / 1000 + 60 })) {
    const unhandled = payments.filter(({ status }) => status === "missing" || status === "before");
    const chosen = unhandled.filter(({ handler }) => job.run.includes(handler));
    addUp(totals, chosen);
  }
  return [...totals.values()];
}

function addUp(totals: Map<string, PaymentTotal>, page: ReconciledPayment[]): void {
  const counted = new Set<string>();
  const worstFirst = page.toSorted((a, b) => WORST_FIRST.indexOf(a.status) - WORST_FIRST.indexOf(b.status));
  for (const { id, currency, kind, amount, status } of worstFirst) {
    if (counted.has(id)) continue;
    counted.add(id);
    const key = `${currency} ${kind}`;
    const total = totals.get(key) ?? {
      currency,
      kind,
      count: 0,
      amount: 0,
      statuses: { handled: 0, skipped: 0, waiting: 0, dead: 0, missing: 0, before: 0 },
    };
    totals.set(key, total);
    total.count++;
    total.amount += amount;
    total.statuses[status]++;
  }
}
