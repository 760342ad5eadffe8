import type Stripe from "stripe";
import type { Services } from "../app/services.js";
import { readCopy } from "../copy/objects.sql.js";
import { queueRefresh } from "../copy/queue.js";
import { eventRunsAbout, runsAbout, type ObjectRun } from "../copy/runs.sql.js";
import { referenceAt } from "../events/envelope.js";
import { tracePayments } from "../payments/payments.sql.js";
import { progressOf, type PaymentProgress } from "../payments/progress.js";
import { paymentRow } from "../payments/rows.js";
import { endedWell, PRIORITY, type RunState } from "../queue/run.js";
import { openTransaction, scope } from "../queue/scope.js";
import { markAwaited } from "../queue/wake.sql.js";
import type { Worker } from "../queue/worker.js";
import { unlessHistory, REFRESH, type Follower, type Target } from "../routing/refreshes.js";
import { SUBSCRIBER, TRACKER } from "../routing/subscribers.js";
import { ENTITLEMENTS, isId, parseKind, type Kind, type ObjectOf } from "../stripe/kinds.js";
import { asTyped, fetchObject } from "../stripe/objects.js";
import { isPaymentKind, moneyOf, paidAtOf, PAYMENT_RULES } from "../stripe/payment-rules.js";
import type { ReadOptions } from "../stripe/reader.js";
import { readStandings } from "../subscribers/subscribers.sql.js";
import { codeOf, InboxError, RateLimited } from "../util/errors.js";
import { at, type JsonObject } from "../util/json.js";
import { describeError } from "../util/text.js";
import { UnknownIds } from "./unknown-ids.js";

/** A payment that has settled stays so. For this long, a visitor who reloads gets the same answer. */
const REMEMBER_MS = 20_000;
/** Users can choose the ids of these. Any other is made by Stripe, and what does not look so costs no read. */
const OWN_IDS: Kind[] = ["customer", "product", "price", ENTITLEMENTS];

export interface SyncOptions {
  /** How long to wait for the handlers. Default: 5 s. */
  timeoutMs?: number;
  /** The connected account that the object belongs to. */
  account?: string | null;
}

export interface Synced<Data> {
  object: Data;
  deleted: boolean;
  /** The subscription of a Checkout Session. */
  subscription: Stripe.Subscription | null;
  /** For a Checkout Session, an invoice or a PaymentIntent. Otherwise null. */
  payment: PaymentProgress | null;
  /**
   * What the object has caused: each handler's newest run for it, its subscription and its invoice, and their events'
   * runs.
   */
  runs: { handler: string; objectId: string; state: RunState }[];
  /** Whether it was read just now, is paid if it is a payment, and has runs, which are all done or skipped. */
  settled: boolean;
}

/** An object that is being brought up to date. */
interface Part {
  target: Target;
  found: { data: JsonObject; deleted: boolean };
  /** The id of its refresh, if it has a copy. */
  refresh?: string;
}

/** `inbox.sync`: brings one object up to date now, for a visitor who cannot wait for the webhook. */
export class Syncer {
  readonly #unknownIds: UnknownIds;
  /** Oldest first. */
  readonly #settled = new Map<string, { until: number; synced: JsonObject }>();

  constructor(
    private readonly services: Services,
    private readonly worker: Worker,
  ) {
    this.#unknownIds = new UnknownIds(services);
  }

  async sync<K extends Kind>(
    kind: K,
    id: unknown,
    { timeoutMs = 5000, account = null }: SyncOptions = {},
  ): Promise<Synced<ObjectOf[K]> | null> {
    this.services.reader.requireKey("sync()");
    if (openTransaction())
      throw new InboxError("nested_step", "sync() was called inside a transaction. Call it before or after.");
    if (!isId(id) || !(OWN_IDS.includes(parseKind(kind)) || /^\w+$/.test(id))) return null;

    for (const [key, { until }] of this.#settled) {
      if (until > Date.now()) break;
      this.#settled.delete(key);
    }
    const key = JSON.stringify([kind, id, account]);
    const known = this.#settled.get(key);
    if (known) return asTyped(structuredClone(known.synced));

    const synced = await scope.run({ lane: scope.getStore()?.lane, priority: PRIORITY.awaited }, () =>
      this.#sync<ObjectOf[K]>({ kind, id, account }, Date.now() + timeoutMs),
    );
    if (synced?.settled && synced.payment === "paid")
      this.#settled.set(key, { until: Date.now() + REMEMBER_MS, synced: structuredClone({ ...synced }) });
    return synced;
  }

  async #sync<Data>({ kind, id, account }: Target, deadline: number): Promise<Synced<Data> | null> {
    const { registry } = this.services;
    await this.services.ready();

    const target = { kind, id, account };
    const lookUp = () => this.#unknownIds.lookUp(target, deadline, () => this.#read(target, deadline));
    const main = await this.#begin(target, lookUp, ({ type }) => type === "payment");
    if (!main) return null;
    // An old copy may not name what the payment has made.
    await this.#workOn([main], [], deadline, ({ id: run }) => run === main.refresh);

    const made = (field: string): string | null =>
      kind === "checkout.session" ? referenceAt(main.found.data, field) : null;
    let allRead = true;
    const begin = async (other: Kind): Promise<Part | null> => {
      const otherId = made(other);
      if (otherId === null) return null;
      const part = { kind: other, id: otherId, account };
      const read = () => this.#read(part, deadline);
      return this.#begin(part, read, () => true).catch((error: unknown) => {
        if (!(error instanceof RateLimited)) throw error;
        allRead = false;
        return null;
      });
    };
    const [subscription, invoice] = await Promise.all([
      begin("subscription"),
      registry.mirrored.has("invoice") ? begin("invoice") : null,
    ]);
    const parts = [main, subscription, invoice].flatMap((part) => part ?? []);
    const ids = [id, ...["subscription", "invoice", "payment_intent"].flatMap((field) => made(field) ?? [])];
    const all = await this.#workOn(parts, ids, deadline, () => true);

    const refreshed =
      allRead &&
      parts.every(({ refresh }) => !refresh || all.some((run) => run.id === refresh && run.state === "done"));
    const runs = [...(await this.#prunedRuns(parts, all)), ...all.filter(({ handler }) => handler !== REFRESH)];
    const payment = await progressOf(this.services, main.found.data, readUntil(account, deadline)).catch(
      () => "pending" as const,
    );
    return {
      object: asTyped(main.found.data),
      deleted: main.found.deleted,
      subscription: subscription && asTyped(subscription.found.data),
      payment,
      runs: runs.flatMap(({ handler, objectId, state }) =>
        handler.startsWith("stripe-inbox:") ? [] : { handler, objectId, state },
      ),
      settled:
        refreshed && (payment ?? "paid") === "paid" && runs.length > 0 && runs.every(({ state }) => endedWell(state)),
    };
  }

  /** `skipsHistory` picks the handlers that an object from before their time must not reach. */
  async #begin(
    target: Target,
    lookUp: () => Promise<Part["found"] | null>,
    skipsHistory: (follower: Follower) => boolean,
  ): Promise<Part | null> {
    const { db, registry } = this.services;
    const mirrored = registry.followed.has(target.kind);
    // An unknown id is looked up first, so that it leaves no row behind.
    const found = (mirrored && (await readCopy(db, target))) || (await lookUp());
    if (!found || !mirrored) return found && { target, found };
    const followers = registry
      .followers(target.kind, target.account)
      .map((follower) => (skipsHistory(follower) ? unlessHistory(follower) : follower));
    const { kind } = target;
    const isPaid = isPaymentKind(kind) && PAYMENT_RULES[kind].isPaid(found.data);
    const shows = isPaid ? { ...moneyOf(kind, found.data), paidAt: paidAtOf(found.data) } : undefined;
    return { target, found, refresh: await queueRefresh(this.services, target, { followers, shows }) };
  }

  async #read({ kind, id, account }: Target, deadline: number): Promise<Part["found"] | null> {
    try {
      const object = await fetchObject(this.services.reader, kind, id, readUntil(account, deadline));
      return object && { data: object, deleted: object.deleted === true };
    } catch (error) {
      const badId = at(error, "statusCode") === 400 && !/expand/i.test(describeError(error));
      if (badId || codeOf(error) === "account_revoked") return null;
      throw error;
    }
  }

  /**
   * Works on the lanes of the parts' runs, and of the runs for events about `ids`, in case no other worker does.
   * It ends when none that `awaits` picks is left to wait for, and resolves to them all.
   */
  async #workOn(
    parts: Part[],
    ids: string[],
    deadline: number,
    awaits: (run: ObjectRun) => boolean,
  ): Promise<ObjectRun[]> {
    const { db } = this.services;
    const lanes = new Set<string>();
    // The lane of a handler that called sync() cannot move until that handler has returned.
    const ownLane = scope.getStore()?.lane;
    let runs: ObjectRun[] = [];

    const hurried = new Set<string>();

    const finished = async (): Promise<boolean> => {
      const before = JSON.stringify(runs);
      runs = ids.length > 0 ? await eventRunsAbout(db, parts[0]?.target.account ?? null, ids) : [];
      for (const { target, refresh } of parts)
        runs.push(...(await runsAbout(db, target, refresh)), ...(await this.#runsOfOwner(target)));
      const awaited = runs.filter((run) => run.imminent && run.lane !== ownLane && awaits(run));
      const fresh = awaited.flatMap((run) => (hurried.has(run.id) ? [] : run.id));
      if (fresh.length > 0) await markAwaited(db, fresh);
      for (const run of awaited) {
        lanes.add(run.lane);
        hurried.add(run.id);
      }
      this.worker.wake();
      // One run's end can wake another that has just been looked at.
      return (
        awaited.length === 0 &&
        (before === JSON.stringify(runs) || runs.every((run) => endedWell(run.state) || !awaits(run)))
      );
    };
    await this.worker.workUntil(finished, deadline - Date.now(), { lanes, waitingLane: ownLane });
    for (const part of parts) if (part.refresh) part.found = (await readCopy(db, part.target)) ?? part.found;
    return runs;
  }

  /** Those of `onSubscriber`, for a subscription's user. */
  async #runsOfOwner({ kind, id, account }: Target): Promise<ObjectRun[]> {
    const { db, registry } = this.services;
    if (kind !== "subscription" || !registry.takes(TRACKER, account)) return [];
    const userId = (await readStandings(db, account, [id])).get(id)?.userId;
    return userId ? runsAbout(db, { kind: SUBSCRIBER, id: userId, account }) : [];
  }

  /** A payment that was handled long ago has no run left to show it. */
  async #prunedRuns(parts: Part[], runs: ObjectRun[]): Promise<Synced<unknown>["runs"]> {
    const { db } = this.services;
    const pruned: Synced<unknown>["runs"] = [];
    for (const { target, found } of parts) {
      const { kind, id, account } = target;
      if (!isPaymentKind(kind)) continue;
      for (const { handler, whole } of this.services.registry.paymentFollowers(kind, account)) {
        if (runs.some((run) => run.handler === handler && run.objectId === id)) continue;
        const [trace] = await tracePayments(db, kind, account, [paymentRow(handler, kind, found.data)]);
        // `onPayment` also spends the key of an object that its run is not about.
        if (trace?.queued && (trace.state || !whole))
          pruned.push({ handler, objectId: id, state: trace.state ?? "done" });
      }
    }
    return pruned;
  }
}

function readUntil(account: string | null, deadline: number): ReadOptions {
  return { account, patienceMs: Math.max(1000, deadline - Date.now()) };
}
