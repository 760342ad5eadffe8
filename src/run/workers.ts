import { waitAtMost } from "../util/async.js";
import { Reporter } from "./reporter.js";
import { Worker, type Focus, type WorkerParts } from "./worker.js";

/** The worker of a process, and the short-lived ones that run only what some caller is waiting for. */
export class Workers {
  readonly main: Worker;
  readonly #focused = new Set<Worker>();
  readonly #parts: WorkerParts;

  constructor(parts: Omit<WorkerParts, "reporter">) {
    this.#parts = { ...parts, reporter: new Reporter(parts.db, parts.monitor, parts.leaseMs) };
    this.main = new Worker(this.#parts);
  }

  /** Lends a worker for some handlers or lanes. Attempts that outlast `work` go on. */
  async focused<T>(focus: Focus, work: (worker: Worker) => Promise<T>): Promise<T> {
    const worker = new Worker(this.#parts, focus);
    this.#focused.add(worker);
    try {
      return await work(worker);
    } finally {
      void worker.idle().then(() => this.#focused.delete(worker));
    }
  }

  async stop(graceMs: number): Promise<void> {
    await Promise.all([this.main, ...this.#focused].map((worker) => worker.stop(graceMs)));
    await waitAtMost(1000, this.#parts.reporter.announceLast());
  }
}
