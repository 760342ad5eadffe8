import type { Services } from "../services.js";
import { waitAtMost } from "../util/async.js";
import type { Runner } from "./attempt.js";
import { Reporter } from "./reporter.js";
import { Worker, type Focus } from "./worker.js";

/** The worker of a process, and the short-lived ones that run only what some caller is waiting for. */
export class Workers {
  readonly main: Worker;
  readonly #focused = new Set<Worker>();
  readonly #reporter: Reporter;

  constructor(
    private readonly services: Services,
    private readonly runners: ReadonlyMap<string, Runner>,
  ) {
    this.#reporter = new Reporter(services);
    this.main = new Worker(services, runners, this.#reporter);
  }

  /** Lends a worker for some handlers or lanes. Attempts that outlast `work` go on. */
  async focused<T>(focus: Focus, work: (worker: Worker) => Promise<T>): Promise<T> {
    const worker = new Worker(this.services, this.runners, this.#reporter, focus);
    this.#focused.add(worker);
    try {
      return await work(worker);
    } finally {
      void worker.idle().then(() => this.#focused.delete(worker));
    }
  }

  async stop(graceMs: number): Promise<void> {
    await Promise.all([this.main, ...this.#focused].map((worker) => worker.stop(graceMs)));
    await waitAtMost(1000, this.#reporter.announceLast());
  }
}
