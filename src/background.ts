import { reportStoreFailure } from "./monitor/monitor.js";
import type { SyncParts } from "./parts.js";
import type { Settings } from "./settings.js";
import { repeat, waitAtMost } from "./util/async.js";

const CHORES_EVERY_MS = 60_000;
const RUNNING = Symbol.for("stripe-inbox.running");

/** What a long-lived process does between deliveries: it runs handlers, and does chores. */
export class Background {
  #state: "new" | "started" | "stopped" = "new";
  #stops = 0;
  #stopChores = async (): Promise<void> => {};

  constructor(
    private readonly settings: Settings,
    private readonly parts: Pick<SyncParts, "workers" | "monitor">,
    private readonly doChores: (signal: AbortSignal) => Promise<void>,
  ) {}

  get stopped(): boolean {
    return this.#state === "stopped";
  }

  /** Starts once `ready` has resolved, unless it was stopped meanwhile. */
  async startWhen(ready: Promise<unknown>): Promise<void> {
    const stops = this.#stops;
    await ready;
    if (stops === this.#stops) this.#start();
  }

  #start(): void {
    const { worker, serverless } = this.settings;
    const wasStarted = this.#state === "started";
    this.#state = "started";
    if (wasStarted || !worker || serverless) return;

    if (process.env.NODE_ENV === "development") this.#replaceReloaded();
    this.parts.workers.main.keepRunning();
    const stopping = new AbortController();
    const stop = repeat(
      CHORES_EVERY_MS,
      () => this.doChores(stopping.signal),
      (error) => reportStoreFailure(this.parts.monitor, error),
    );
    this.#stopChores = () => {
      stopping.abort();
      return stop();
    };
  }

  /** Forgetting `start()` must not become a silent 200. */
  startIfNew(): void {
    if (this.#state === "new") this.#start();
  }

  async stop(graceMs: number): Promise<void> {
    this.#state = "stopped";
    this.#stops++;
    await Promise.all([this.parts.workers.stop(graceMs), waitAtMost(graceMs, this.#stopChores())]);
  }

  /** Hot reloading makes a new inbox and never stops the old one, whose worker would go on running the old handlers. */
  #replaceReloaded(): void {
    const { database, schema, mode } = this.settings;
    const running: Map<string, Background> = Reflect.get(globalThis, RUNNING) ?? new Map();
    Reflect.set(globalThis, RUNNING, running);
    const key = JSON.stringify([
      typeof database === "object" ? database.options.connectionString : database,
      schema,
      mode,
    ]);
    const old = running.get(key);
    running.set(key, this);
    if (old && old !== this) void old.stop(5000);
  }
}
