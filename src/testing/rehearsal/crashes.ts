import type pg from "pg";
import { fingerprintOf } from "../../copy/writes.js";
import type { TestDatabase } from "../../operate/test-database.js";
import { retryPolicy } from "../../queue/retry.js";
import type { RunContext, StepName, StepOptions } from "../../routing/context.js";
import { PAYMENT_RULES } from "../../stripe/payment-rules.js";
import { InboxError } from "../../util/errors.js";
import { at, isObject, textAt } from "../../util/json.js";
import { wrapHandlers, type Handlers } from "../harness.js";
import type { CrashPoint } from "./schedules.js";

type Fn = (given: unknown) => unknown;

/** Notes each point that the handlers pass, and crashes once at each of those in `planned`. */
export function withCrashes(
  handlers: Handlers,
  database: TestDatabase,
  planned: CrashPoint[],
  passed: Map<string, CrashPoint>,
): Handlers {
  const due = new Set(planned.map(({ key }) => key));
  const crashing = wrapHandlers(handlers, (handler, context, handle) => {
    const { id, subject } = subjectOf(context);
    const attempt = new CrashingAttempt(database, (moment, step) => {
      const key = JSON.stringify([handler, id, moment]);
      passed.set(key, { key, handler, subject, moment, step });
      return due.delete(key);
    });
    return attempt.perform(context, handle);
  });
  for (const handler of Object.values(crashing)) {
    handler.retry = { maxAttempts: retryPolicy(handler.retry).maxAttempts + planned.length };
  }
  return crashing;
}

/**
 * A crash fails the attempt and leaves the handler's code waiting for ever, so that no `catch` or `finally` sees it.
 */
class CrashingAttempt {
  readonly #steps: Promise<unknown>[] = [];
  /** Steps and transactions that are under way. */
  #open = 0;
  #crashed = false;
  #fail: (crash: Error) => void = () => {};

  constructor(
    private readonly database: TestDatabase,
    private readonly crashesAt: (moment: string, step?: string) => boolean,
  ) {}

  async perform(context: RunContext, handle: () => unknown): Promise<void> {
    const { step, transaction, stripe } = context;
    // Inside a step, that step's own crashes cover a write.
    const watched = aroundWrites(stripe, "stripe", (what, write) =>
      this.#open > 0 ? write() : this.#around(what, write),
    );
    Object.defineProperty(context, "stripe", { value: watched });
    Object.assign(context, {
      step: (name: StepName, fn: Fn, options?: StepOptions) =>
        this.#around(`step ${JSON.stringify(nameOf(name))}`, (what) =>
          step(
            name,
            (given) =>
              this.#then(
                this.#inside(fn, given),
                `when ${what} has had its effect and is not yet recorded`,
                nameOf(name),
              ),
            options,
          ),
        ),
      transaction: (name: StepName, ...how: [Fn] | [via: object, fn: Fn]) =>
        this.#around(`transaction ${JSON.stringify(nameOf(name))}`, (what) => {
          const fn = how.length === 1 ? how[0] : how[1];
          const inside: Fn = (db) => this.#then(this.#inside(fn, db), `before ${what} commits`);
          return Reflect.apply(transaction, undefined, [name, ...how.slice(0, -1), inside]);
        }),
    });
    const crash = new Promise<never>((_, reject) => (this.#fail = reject));
    await this.#disconnectingOnCrash(() =>
      Promise.race([crash, (async () => this.#then(handle(), "after it returns"))()]),
    );
  }

  /** A process that crashes loses its connections. */
  async #disconnectingOnCrash(work: () => Promise<unknown>): Promise<void> {
    const held = new Set<pg.PoolClient>();
    const take = (client: pg.PoolClient): void => void held.add(client);
    const giveBack = (_: unknown, client: pg.PoolClient): void => void held.delete(client);
    this.database.pool.on("acquire", take).on("release", giveBack);
    try {
      await work();
    } finally {
      await Promise.allSettled(this.#steps);
      if (this.#crashed) for (const client of held) client.release(true);
      this.database.pool.off("acquire", take).off("release", giveBack);
    }
  }

  #around(what: string, perform: (what: string) => Promise<unknown>): Promise<unknown> {
    let ended: Promise<unknown>;
    try {
      this.#pass(`before ${what}`);
      ended = this.#then(perform(what), `after ${what}`);
    } catch (crash) {
      ended = Promise.reject(crash);
    }
    this.#steps.push(ended);
    const seen = ended.finally(() => this.#crashed && new Promise(() => {}));
    seen.catch(() => {}); // A forgotten `await` must not end the test run.
    return seen;
  }

  async #inside(fn: Fn, given: unknown): Promise<unknown> {
    this.#open++;
    try {
      return await fn(given);
    } finally {
      this.#open--;
    }
  }

  async #then(work: unknown, moment: string, step?: string): Promise<unknown> {
    const result = await work;
    this.#pass(moment, step);
    return result;
  }

  #pass(moment: string, step?: string): void {
    this.#crashed ||= this.crashesAt(moment, step);
    if (!this.#crashed) return;
    // With this code, an optional step does not take the crash for its own failure.
    const crash = new InboxError("attempt_ended", "The rehearsal crashed this attempt.");
    this.#fail(crash);
    throw crash;
  }
}

const VERBS = "create|update|del|cancel|capture|confirm|pay|finalize|void|send|attach|detach|resume|reverse";
const WRITES = new RegExp(`^(${VERBS})(?![a-z]|.*(Client|Provider|Path|Params)$)`);

/** A Stripe client whose writes, such as `stripe.transfers.create`, go through `around`. */
function aroundWrites<T extends object>(
  client: T,
  path: string,
  around: (what: string, write: () => Promise<unknown>) => Promise<unknown>,
): T {
  return new Proxy(client, {
    get(target, name) {
      const [part, what]: [unknown, string] = [Reflect.get(target, name), `${path}.${String(name)}`];
      if (typeof part !== "function") return isObject(part) ? aroundWrites(part, what, around) : part;
      if (!WRITES.test(String(name))) return /^[a-z]/.test(String(name)) ? part.bind(target) : part;
      return (...given: unknown[]) => around(what, async () => Reflect.apply(part, target, given));
    },
  });
}

/** `id` is the same for the same run in another trial. */
function subjectOf(context: RunContext): { id: string | null; subject: string } {
  const object = ["object", ...Object.values(PAYMENT_RULES).map(({ name }) => name)]
    .map((name) => at(context, name))
    .find(isObject);
  if (!isObject(object)) {
    const [movement, payment] = [textAt(context, "id"), textAt(context, "payment", "id")];
    if (payment)
      return { id: movement ?? payment, subject: `the ${movement ? "movement" : "payment"} ${movement ?? payment}` };
    if ("subscriptions" in context)
      return { id: fingerprintOf({ all: context.subscriptions }), subject: "a subscriber" };
    return { id: textAt(context, "event", "id"), subject: textAt(context, "event", "type") ?? "" };
  }
  const status = textAt(object, "status");
  return { id: fingerprintOf(object), subject: `the ${textAt(object, "object")}${status ? ` (${status})` : ""}` };
}

function nameOf(name: StepName): string {
  return textAt(name, "once") ?? (typeof name === "string" ? name : "");
}
