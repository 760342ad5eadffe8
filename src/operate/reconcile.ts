import type { Services } from "../app/services.js";
import { listAccounts } from "../copy/accounts.sql.js";
import { EXPANSIONS } from "../payments/listed.js";
import { comparer, missingOf, queueMissing, WORST_FIRST, type Finding } from "../payments/reconcile.js";
import { correctPaymentIds, noteMissing, readMissing, statusesInView } from "../payments/reconcile.sql.js";
import { moneyRows, type PaymentStatus, type Period, type ReconciledPayment } from "../payments/reports.sql.js";
import { listAll, patientRead } from "../stripe/listing.js";
import { PAYMENT_KINDS, PAYMENT_RULES, type PaymentKind } from "../stripe/payment-rules.js";
import { InboxError } from "../util/errors.js";
import { LOOK_BACK_SECONDS } from "../walks/under-way.js";
import { recover } from "../walks/recovery.js";
import { checkSubscriptions } from "../walks/subscriptions.js";

const DEFAULT_DAYS = 30;
const QUEUED = "It was missing, and has been queued.";

export interface ReconcileOptions {
  /** By when the money moved. Default: 30 days before `until`. */
  since?: Date;
  /** Not included. Default: now. */
  until?: Date;
  /** Recovers events, queues all that is known to be missing, however old, and refreshes subscriptions that differ. */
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
  /** The same, but negative where money went back. These add up. */
  cash: number;
  statuses: Record<PaymentStatus, number>;
}

export interface Reconciliation {
  since: Date;
  until: Date;
  /** No payment is missing or dead. */
  ok: boolean;
  totals: PaymentTotal[];
  /** One for each payment and movement. */
  payments: ReconciledPayment[];
  /** How many payments and movements `repair` has queued. They count as waiting. */
  queued: number;
  /** How many events it has recovered, and how many subscriptions it has had refreshed. */
  recovered: number;
  refreshed: number;
}

/** Lists from Stripe what was paid or went back in a period, and says what became of each. */
export async function reconcile(services: Services, options: ReconcileOptions): Promise<Reconciliation> {
  services.reader.requireKey("Reconciliation");
  // Stripe's clock may be a little ahead of ours.
  const { until = new Date(Date.now() + 60_000), since = new Date(until.getTime() - DEFAULT_DAYS * 86_400_000) } =
    options;
  if (since >= until) throw new InboxError("invalid_option", "reconcile: since must be before until.");
  const [totals, kept] = [new Map<string, PaymentTotal>(), new Array<ReconciledPayment>()];
  const { repair = false, onPage = (page) => kept.push(...page) } = options;
  const handlers = namesOfPaymentHandlers(services);
  if (handlers.length === 0 && !repair)
    throw new InboxError("missing_setting", "Reconciliation needs a payment handler, such as onPayment.");
  await services.ready();

  // What the view lacks, or does not yet know to be missing, and may have by the time that it is read.
  const unsettled = new Map<string, ReconciledPayment>();
  async function report(rows: ReconciledPayment[]): Promise<void> {
    const page = rows.map((row): ReconciledPayment => {
      const isQueued = repair && row.status === "missing" && (row.handler === null || handlers.includes(row.handler));
      return isQueued ? { ...row, status: "waiting", reason: QUEUED } : row;
    });
    addUp(totals, page);
    if (page.length > 0) await onPage(page);
  }

  const accounts = await connectedAccounts(services);
  let queued = 0;
  for (const account of accounts)
    for (const kind of PAYMENT_KINDS.filter((one) => isFollowed(services, one, account)))
      for await (const findings of findingsIn(services, kind, account, { since, until })) {
        await report(await outsideView(services, findings, unsettled, repair));
        // A reversal that no handler takes cannot be put on record as missing.
        for (const one of repair ? findings.filter(({ outcomes }) => !outcomes[0]?.follower) : []) {
          await queueMissing(services, rowOf(one), []);
          queued++;
        }
      }
  await report([...unsettled.values()]);
  for await (const rows of moneyRows(services.db, { since, until }))
    await report(rows.filter((row) => !unsettled.has(subjectOf(row))));

  const repaired = repair ? await repairAll(services, accounts) : { queued: 0, recovered: 0, refreshed: 0 };
  const sorted = [...totals].sort(([a], [b]) => a.localeCompare(b)).map(([, total]) => total);
  const ok = sorted.every(({ statuses }) => statuses.missing + statuses.dead === 0);
  return { since, until, ok, totals: sorted, payments: kept, ...repaired, queued: queued + repaired.queued };
}

/** The part of `reconcile` that asks Stripe. It puts what is missing on record, page by page. */
export async function findMissing(services: Services, period: Period, signal: AbortSignal): Promise<void> {
  services.reader.requireKey("Reconciliation");
  await services.ready();
  for (const account of await connectedAccounts(services))
    for (const kind of PAYMENT_KINDS.filter((one) => isFollowed(services, one, account)))
      for await (const findings of findingsIn(services, kind, account, period, signal))
        await outsideView(services, findings, new Map(), false);
}

/** Queues what is on record as missing, or only one payment or movement. Resolves to how many that is. */
export async function repairMissing(services: Services, only?: string): Promise<number> {
  const [handlers, queued] = [namesOfPaymentHandlers(services), new Set<string>()];
  for (let page = await readMissing(services.db, handlers, ""); page.length > 0;) {
    for (const missing of page.filter(({ kind, account }) => isFollowed(services, kind, account))) {
      if (only !== undefined && only !== subjectOf(missing)) continue;
      await queueMissing(services, missing, handlers);
      queued.add(subjectOf(missing));
    }
    page = await readMissing(services.db, handlers, page.at(-1)?.id ?? "");
  }
  return queued.size;
}

/** What these handlers would get if they were run on all history. Each payment counts once among the kinds. */
export async function unhandledPayments(
  services: Services,
  { kinds, account, run }: { kinds: PaymentKind[]; account: string | null; run: string[] },
): Promise<PaymentTotal[]> {
  const [totals, counted] = [new Map<string, PaymentTotal>(), new Set<string>()];
  const always = { since: new Date(0), until: new Date(Date.now() + 60_000) };
  for (const kind of PAYMENT_KINDS.filter((one) => kinds.includes(one)))
    for await (const findings of findingsIn(services, kind, account, always))
      for (const finding of findings) {
        const isOwed = finding.outcomes.some(
          ({ follower, status }) => run.includes(follower?.handler ?? "") && ["missing", "before"].includes(status),
        );
        const row = rowOf(finding);
        if (isOwed && !counted.has(row.id)) addUp(totals, [{ ...row, kind }]);
        if (isOwed && finding.other) counted.add(row.id);
      }
  return [...totals.values()];
}

/** Stripe lists by when an object was made, and not by when its money moved. */
async function* findingsIn(
  services: Services,
  kind: PaymentKind,
  account: string | null,
  period: Period,
  signal?: AbortSignal,
): AsyncGenerator<Finding[]> {
  const [since, until] = [period.since.getTime() / 1000, period.until.getTime() / 1000];
  const created = { gte: Math.floor(Math.max(0, since - LOOK_BACK_SECONDS[kind])), lt: Math.ceil(until) };
  const read = patientRead(account, signal);
  const compare = comparer(services, { kind, read, created, wants: (_, time) => time >= since && time < until });
  const expand = EXPANSIONS[kind].map((path) => `data.${path}`);
  const params = { created, expand, ...(kind === "invoice" && { status: "paid" as const }) };
  for await (const { objects } of listAll(services.reader, { kind, read, livemode: services.db.livemode, params }))
    yield (await compare(objects)).findings;
}

/** Puts what is missing on record, and gives the rows that the view `money` will not have. */
async function outsideView(
  services: Services,
  findings: Finding[],
  unsettled: Map<string, ReconciledPayment>,
  repair: boolean,
): Promise<ReconciledPayment[]> {
  // The newest are left to their deliveries. A reversal cannot tell how new it is.
  const isNoted = ({ timing, amount, outcomes }: Finding): boolean =>
    outcomes[0]?.follower !== null && (repair || amount < 0 || timing.earliest < Date.now() / 1000 - 60);
  await noteMissing(services.db, findings.filter(isNoted).flatMap(missingOf));
  await correctPaymentIds(
    services.db,
    findings.filter(({ other }) => other),
  );
  const ids = findings.flatMap(({ id, other }) => [id, other?.id ?? []].flat());
  const inView = await statusesInView(services.db, ids);

  return findings.flatMap((finding) => {
    const row = rowOf(finding);
    // The view does not know of the runs that 0.1.0 queued.
    const knowsLess = inView.get(row.id) === "before" && row.status !== "before";
    if (inView.has(row.id) && !knowsLess && (row.status !== "missing" || isNoted(finding))) return [];
    const rank = ({ status }: ReconciledPayment): number => WORST_FIRST.indexOf(status);
    const known = unsettled.get(row.id);
    const isUnsettled = knowsLess || ["missing", "dead", "waiting"].includes(row.status);
    if (isUnsettled && !(known && rank(known) <= rank(row))) unsettled.set(row.id, row);
    // A payment of two objects is reported with the second, since the first list cannot know what that one finds.
    const isLeftToInvoice = finding.other?.kind === "invoice" && isFollowed(services, "invoice", finding.account);
    return unsettled.has(row.id) || isLeftToInvoice ? [] : row;
  });
}

/** Events come first, since they tell when a debit succeeded. */
async function repairAll(services: Services, accounts: (string | null)[]) {
  const [recovery] = await Promise.allSettled([recover(services)]);
  const queued = await repairMissing(services);
  let refreshed = 0;
  for (const account of accounts.filter((one) => services.registry.followers("subscription", one).length > 0))
    for await (const page of checkSubscriptions(services, patientRead(account))) refreshed += page.refreshed;
  if (recovery.status === "rejected") throw recovery.reason;
  return { queued, recovered: recovery.value, refreshed };
}

function rowOf(finding: Finding): ReconciledPayment {
  const { other, paymentId, account, customerId, currency, time, outcomes } = finding;
  const { kind, id } = other?.id === paymentId ? other : finding;
  const { follower = null, status = "before", reason = null, userId = null } = outcomes[0] ?? {};
  const signed = (amount: number): number => (PAYMENT_RULES[kind].direction === "in" ? amount : 0 - amount);
  const amount = kind === "credit_note" ? 0 : finding.amount;
  const money = { amount, cash: signed(amount), total: signed(finding.total), currency, paidAt: new Date(time * 1000) };
  const handler = status === "before" ? null : (follower?.handler ?? null);
  return { kind, id, paymentId, account, customerId, userId, ...money, handler, status, reason };
}

/** The id of a payment, whichever of its objects the row is about, or that of a movement. */
export function subjectOf({ kind, id, paymentId }: Pick<ReconciledPayment, "kind" | "id" | "paymentId">): string {
  return PAYMENT_RULES[kind].direction === "in" ? (paymentId ?? id) : id;
}

/** With their former names. */
function namesOfPaymentHandlers({ registry }: Services): string[] {
  return [...registry.handlers].flatMap(([name, { trigger, formerly = [] }]) =>
    trigger === "payment" ? [name, ...formerly] : [],
  );
}

async function connectedAccounts({ db, settings }: Services): Promise<(string | null)[]> {
  return (await listAccounts(db, settings.apiKey)).flatMap(({ account, disconnected }) =>
    disconnected ? [] : [account],
  );
}

function isFollowed({ registry }: Services, kind: PaymentKind, account: string | null): boolean {
  return registry.paymentFollowers(kind, account).length > 0;
}

function addUp(totals: Map<string, PaymentTotal>, rows: ReconciledPayment[]): void {
  for (const { currency, kind, amount, cash, status } of rows) {
    const key = `${currency} ${kind}`;
    const statuses = { handled: 0, skipped: 0, waiting: 0, dead: 0, missing: 0, before: 0 };
    const total = totals.get(key) ?? { currency, kind, count: 0, amount: 0, cash: 0, statuses };
    totals.set(key, total);
    total.count++;
    total.amount += amount;
    total.cash += cash;
    total.statuses[status]++;
  }
}
