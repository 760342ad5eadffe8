import { createInbox } from "../../dist/index.js";
import { afterwards } from "../support/stage.js";

/** The rename that the code does not declare. */
const OTHER_NAME = { labels: "stickers", stickers: "labels" };
const ABOUT_A_RENAME = /under another name/;
const ABOUT_THE_START = /before this handler was first seen/;
const CAME_AGAIN = /its money has come again/;

/** A person who answers dead runs. They see only the public views, and never look at the shop's tables. */
export class Operator {
  /** When they began the deploy that adds `points`, in Unix seconds. */
  pointsSince = Infinity;
  asked = { rename: 0, retried: 0, start: 0 };
  /** The dead runs that no deploy of the campaign excuses. */
  needless = [];

  constructor({ url, sql }) {
    const logger = { debug() {}, info() {}, warn() {}, error: console.error };
    this.sql = sql;
    this.inbox = createInbox({ database: url, mode: "test", worker: false, logger });
    this.dashboard = this.inbox.dashboard({ authorize: () => true, basePath: "/dashboard" });
    afterwards(() => this.inbox.stop());
  }

  async answer() {
    const dead = await this.sql(
      `select id, handler, object_id, last_error from stripe_inbox.runs
       where state = 'dead' and handler <> 'poison' order by id`,
    );
    for (const run of dead) {
      if (await this.#shouldGoOn(run)) await this.#retry(run);
      else await this.inbox.dismiss(run.id, { reason: "It is not this run's to do." });
    }
  }

  async #shouldGoOn(run) {
    const { id, handler, object_id, last_error } = run;
    // To the inbox, the undeclared name is a new handler. So it also asks about an order from just before its deploy.
    if (handler in OTHER_NAME && (ABOUT_A_RENAME.test(last_error) || ABOUT_THE_START.test(last_error))) {
      this.asked.rename++;
      const taken = await this.sql(
        "select from stripe_inbox.runs where handler = $1 and object_id = $2 and state in ('done', 'pending', 'running')",
        [OTHER_NAME[handler], object_id],
      );
      if (taken.length === 0) this.asked.retried++;
      return taken.length === 0;
    }
    if (handler === "points" && ABOUT_THE_START.test(last_error)) {
      this.asked.start++;
      const [{ paid_at }] = await this.sql("select paid_at from stripe_inbox.payments where run_id = $1", [id]);
      return paid_at.getTime() / 1000 >= this.pointsSince;
    }
    if (handler === "paid" && CAME_AGAIN.test(last_error)) return true;
    this.needless.push(run);
    return false;
  }

  /** By the dashboard's button, which can name a run that has no event. */
  async #retry({ id }) {
    const request = new Request(`http://127.0.0.1/dashboard/retry?runId=${id}`, {
      method: "POST",
      headers: { "sec-fetch-site": "same-origin" },
    });
    const { status } = await this.dashboard(request);
    if (status !== 303) throw new Error(`The dashboard answered a retry with ${status}.`);
  }
}
