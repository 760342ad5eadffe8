import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { startPgBouncer } from "../../scripts/postgres.js";
import { on } from "../../src/index.js";
import { available } from "../support/available.js";
import { snapshot } from "../support/events.js";
import { engine, newPool, open, pool } from "../support/inbox.js";
import { postgresUrl } from "../support/postgres.js";

/** One inbox receives, and another works. */
async function apart(database) {
  let started;
  const handlers = { it: on("*", () => started()) };
  const receiver = await open({ handlers, worker: false });
  const worker = await open({ handlers, schema: receiver.schema, database });
  await worker.inbox.start();
  const handleOne = async () => {
    await sleep(30); // The worker has then stopped looking by itself.
    await Promise.all([new Promise((resolve) => (started = resolve)), receiver.deliver(snapshot())]);
  };
  return { ...worker, handleOne };
}

describe.runIf(engine === "postgres")("a worker in another process", () => {
  test("starts runs without polling, also after it has lost its connections", async () => {
    const [database, clients] = [newPool(2), new Set()];
    onTestFinished(() => database.end());
    database.on("connect", (client) => clients.add(client.once("end", () => clients.delete(client))));
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    try {
      const t = await apart(database);
      for (const _ of [1, 2, 3]) await t.handleOne();

      const lost = [...clients];
      await t.sql("select pg_terminate_backend(pid) from unnest($1::integer[]) as pid", [lost.map((c) => c.processID)]);
      while (lost.some((client) => clients.has(client))) await sleep(10);
      vi.advanceTimersByTime(1000);
      for (const _ of [1, 2, 3]) await t.handleOne();

      await t.inbox.stop();
      expect(await t.runs()).toHaveLength(6);
    } finally {
      vi.useRealTimers();
    }
  });

  test.runIf(available.pgbouncer)("polls behind a pooler, and leaves no session there listening", async () => {
    const bouncer = await startPgBouncer(await postgresUrl(), 1);
    const database = new pg.Pool({ connectionString: bouncer.url });
    onTestFinished(() => database.end().then(() => bouncer.remove()));
    const t = await apart(database);
    await t.handleOne();
    await t.inbox.stop();
    expect((await database.query("select pg_listening_channels()")).rows).toEqual([]);
  });

  test.each([
    ["once for many deliveries", { worker: false }, (count) => count > 0 && count < 50],
    ["not by a process that works itself", {}, (count) => count === 0],
    ["not by a process that may freeze", { worker: false, serverless: true }, (count) => count === 0],
  ])("is told %s", async (_, options, isRight) => {
    const t = await open({ handlers: { it: on("*", () => {}) }, ...options });
    const listener = await pool.connect();
    onTestFinished(() => listener.release(true));
    let count = 0;
    listener.on("notification", ({ payload }) => (count += Number(payload.startsWith(t.schema))));
    await listener.query("listen stripe_inbox_runs");
    await Promise.all(Array.from({ length: 100 }, () => t.deliver(snapshot())));
    await t.inbox.stop();
    await listener.query("select");
    expect(count).toSatisfy(isRight);
  });
});
