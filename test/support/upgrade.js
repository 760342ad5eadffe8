import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, inject, onTestFinished, vi } from "vitest";
import * as current from "../../src/index.js";
import { fakeStripe } from "../../src/testing/index.js";
import { engines, project } from "./command.js";
import { delivery, sign, textOf } from "./events.js";
import { importRelease, releaseFolder } from "./releases.js";

export const TODAY = "today";

/** For what the engine makes no difference to. The embedded one takes much longer, so it is left to the matrix. */
export const mainEngines = inject("matrix") ? engines : engines.slice(-1);

const packages = { "0.1.0": await importRelease("0.1.0"), "0.2.0": await importRelease("0.2.0"), [TODAY]: current };
const folderOf = (version) => (version === TODAY ? resolve(import.meta.dirname, "../..") : releaseFolder(version));
const silent = { debug() {}, info() {}, warn() {}, error() {} };

export const write = (db, value) => db.query("insert into effects values ($1)", [value]);

/**
 * One database and one fake Stripe, which one release after another works on. `optionsFor` takes a release's exports.
 * Its text also becomes the config file of commands, so it may use only its arguments.
 */
export async function installation(engine, optionsFor = () => ({}), fake = {}) {
  const { url, cwd, sql } = await project(undefined, { engine });
  const stripe = await fakeStripe({ readsPerSecond: Infinity, ...fake });
  onTestFinished(() => stripe.close());
  vi.stubEnv("CRON_SECRET", "cron");
  onTestFinished(() => vi.unstubAllEnvs());
  const world = { broken: true, keys: [], calls: [], write };
  const base = { ...stripe.options, mode: "test", database: url, worker: false };
  const alerts = [];

  /** The inbox has not touched the database yet. */
  function open(version, more) {
    const release = packages[version];
    const before = process.cwd();
    process.chdir(cwd); // Where the embedded database is.
    const inbox = release.createInbox({
      ...base,
      logger: silent,
      onAlert: (alert) => void alerts.push(alert),
      ...(version !== "0.1.0" && { readsPerSecond: Infinity }),
      ...optionsFor(release, world),
      ...more?.(release),
    });
    process.chdir(before);
    onTestFinished(() => inbox.stop({ timeoutMs: 100 }));
    const request = () => new Request("http://127.0.0.1/cron", { headers: { authorization: "Bearer cron" } });
    return {
      inbox,
      cron: async (timeoutMs) => (await release.toCronHandler(inbox, { timeoutMs })(request())).json(),
      deliver: async (event) =>
        (await inbox.fetch(delivery(event, { signature: sign(textOf(event), base.secret) }))).status,
    };
  }

  function spawnCommand(version, ...args) {
    const config = join(cwd, `${version}.config.mjs`);
    writeFileSync(
      config,
      `import * as release from "${pathToFileURL(join(folderOf(version), "dist/index.js")).href}";
       const world = { broken: true, keys: [], calls: [], write: ${String(write)}, isCommand: true };
       export default release.createInbox({ ...${JSON.stringify(base)}, ...(${String(optionsFor)})(release, world) });`,
    );
    const main = join(folderOf(version), "dist/cli/main.js");
    const child = spawn(process.execPath, [main, ...args, "--config", config], { cwd });
    let output = "";
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (output += text));
    const exited = once(child, "close").then(([code]) => ({ code, output }));
    const kill = () => (child.kill("SIGKILL"), exited);
    onTestFinished(kill);
    return { exited, kill, output: () => output };
  }

  return {
    url,
    cwd,
    sql,
    stripe,
    world,
    alerts,
    open,
    spawnCommand,
    /** From now on, the fake Stripe delivers to this one. */
    async start(version, more) {
      const opened = open(version, more);
      await opened.inbox.start();
      await opened.inbox.pool.query("create table if not exists effects (value text)");
      stripe.endpoint = opened.inbox;
      return opened;
    },
    async command(version, ...args) {
      const { code, output } = await spawnCommand(version, ...args).exited;
      expect(code, output).toBe(0);
      return output;
    },
    effects: async () => (await sql("select value from effects")).map(({ value }) => value).sort(),
    unfinished: () =>
      sql(`select handler, object_id, state, blocked_by from stripe_inbox.runs
           where state not in ('done', 'skipped') order by 1, 2`),
    invoice: (id, fields, how) =>
      stripe.create(
        "invoice",
        { id, customer: `cus_${id}`, status: "paid", amount_paid: 500, currency: "usd", metadata: {}, ...fields },
        { event: "invoice.paid", ...how },
      ),
    session: (id, fields, how) =>
      stripe.create(
        "checkout.session",
        {
          id,
          mode: "payment",
          status: "complete",
          payment_status: "paid",
          amount_total: 4200,
          currency: "usd",
          metadata: {},
          ...fields,
        },
        { event: "checkout.session.completed", ...how },
      ),
  };
}
