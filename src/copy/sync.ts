import type Stripe from "stripe";
import { referenceAt } from "../events/envelope.js";
import { REFRESH, type Follow, type Target } from "../handlers/refreshes.js";
import { openTransaction, scope } from "../handlers/scope.js";
import type { Workers } from "../run/workers.js";
import type { Services } from "../services.js";
import { readCopy } from "../store/objects.js";
import { runsAbout, type ObjectRun } from "../store/refreshes.js";
import { endedWell, type RunState } from "../store/runs.js";
import { Budget } from "../stripe/budget.js";
import { isIdOf, parseKind, type Kind, type ObjectOf } from "../stripe/kinds.js";
import { asTyped, fetchObject } from "../stripe/objects.js";
import { codeOf, InboxError } from "../util/errors.js";
import { at } from "../util/json.js";
import { queueRefresh } from "./queue.js";

/** Ids come from visitors, and guessing at them may use up no more than half of the reads. */
const LOOKUPS_PER_SECOND = 10;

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
  /** The newest run of each `onChange` and `onCheckoutPaid` handler, for the object and its subscription. */
  runs: { handler: string; objectId: string; state: RunState }[];
  /** Whether the object was read just now, and all of those runs are done or skipped. */
  settled: boolean;
}

type One<Data> = Omit<Synced<Data>, "subscription">;

/** `inbox.sync`: brings one object up to date now, for a visitor who cannot wait for the webhook. */
export class Syncer {
  readonly #lookups = new Budget(LOOKUPS_PER_SECOND);

  constructor(
    private readonly services: Services,
    private readonly workers: Workers,
  ) {}

  async sync<K extends Kind>(
    kind: K,
    id: unknown,
    { timeoutMs = 5000, account = null }: SyncOptions = {},
  ): Promise<Synced<ObjectOf[K]> | null> {
    this.services.reader.requireKey("sync()");
    if (openTransaction())
      throw new InboxError("nested_step", "sync() was called inside a transaction. Call it before or after.");
    if (!isIdOf(parseKind(kind), id)) return null;
    const deadline = Date.now() + timeoutMs;

    const synced = await this.#one<ObjectOf[K]>(
      { kind, id, account },
      deadline,
      ({ trigger }) => trigger === "payment",
    );
    const subscriptionId = kind === "checkout.session" ? referenceAt(synced?.object, "subscription") : null;
    if (!synced || !subscriptionId) return synced && { ...synced, subscription: null };

    const other = await this.#one<Stripe.Subscription>(
      { kind: "subscription", id: subscriptionId, account },
      deadline,
      () => true,
    );
    return {
      ...synced,
      subscription: other?.object ?? null,
      runs: [...synced.runs, ...(other?.runs ?? [])],
      settled: synced.settled && other?.settled === true,
    };
  }

  /** `limited` picks the handlers that an object from before their time must not reach. */
  async #one<Data>(target: Target, deadline: number, limited: (follow: Follow) => boolean): Promise<One<Data> | null> {
    const { db, registry } = this.services;
    const history = await this.services.ready();
    const mirrored = registry.mirrored.has(target.kind);

    // An unknown id is looked up first, so that it leaves no row behind.
    let found = (mirrored && (await readCopy<Data>(db, target))) || (await this.#lookUp<Data>(target, deadline));
    if (!found) return null;

    let runs: ObjectRun[] = [];
    let refreshed = true;
    if (mirrored) {
      const follows = history.limit(target.kind, registry.follows(target.kind), limited);
      const refresh = await queueRefresh(this.services, target, follows);
      runs = await this.#await(target, refresh, deadline);
      refreshed = runs.some(({ id, state }) => id === refresh && state === "done");
      found = (await readCopy<Data>(db, target)) ?? found;
    }

    const newest = new Map(runs.filter(({ handler }) => handler !== REFRESH).map((run) => [run.handler, run.state]));
    return {
      object: found.data,
      deleted: found.deleted,
      runs: [...newest].map(([handler, state]) => ({ handler, objectId: target.id, state })),
      settled: refreshed && [...newest.values()].every(endedWell),
    };
  }

  async #lookUp<Data>(
    { kind, id, account }: Target,
    deadline: number,
  ): Promise<{ data: Data; deleted: boolean } | null> {
    await this.#lookups.take(deadline + 1000);
    try {
      const object = await fetchObject(this.services.reader, kind, id, {
        account,
        patienceMs: Math.max(1000, deadline - Date.now()),
      });
      return object && { data: asTyped(object), deleted: object.deleted === true };
    } catch (error) {
      if (at(error, "statusCode") === 400 || codeOf(error) === "account_revoked") return null;
      throw error;
    }
  }

  /** Works on the lanes of the object's runs, in case no other worker does, until none is left to wait for. */
  async #await(target: Target, refresh: string, deadline: number): Promise<ObjectRun[]> {
    const lanes = new Set<string>();
    // The lane of a handler that called sync() cannot move until that handler has returned.
    const ownLane = scope.getStore()?.lane;
    let runs: ObjectRun[] = [];

    await this.workers.focused({ lanes }, (worker) =>
      worker.workUntil(async () => {
        runs = await runsAbout(this.services.db, target, refresh);
        const awaited = runs.filter(({ imminent, lane }) => imminent && lane !== ownLane);
        for (const { lane } of awaited) lanes.add(lane);
        worker.wake();
        return awaited.length === 0;
      }, deadline - Date.now()),
    );
    return runs;
  }
}
