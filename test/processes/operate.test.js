import { expect, onTestFinished, test } from "vitest";
import { SDK_VERSION } from "../../src/stripe/versions.js";
import { fakeStripe } from "../../src/testing/index.js";
import { project } from "../support/command.js";
import { snapshot } from "../support/events.js";

const ESCAPES = "\x1b[2J\x9b31m\x07\u202e";

test("on-call looks, repairs and removes from the command line, beside a server on the embedded database", async () => {
  const app =
    await project(`export default createInbox({ handlers: { orders: on("*", async ({ event, attempt, step, giveUp }) => {
    await step("mail", () => console.log("mailed"));
    if (attempt === 1) giveUp(event.data.object.note);
  }) } });`);
  const server = await app.serve([], { STRIPE_INBOX_DASHBOARD_PASSWORD: "pw" });
  const follow = app.start(["events", "--follow"]);
  const event = snapshot(`invoice.paid${ESCAPES}`, {
    customer: "cus_1",
    customer_email: "Jo@example.com",
    note: `out of stock${ESCAPES}`,
    client_secret: "opaque123",
  });
  const run = async (...args) => {
    const result = await app.run(args);
    for (const code of ["\x1b", "\x9b", "\x07", "\u202e", "opaque123"]) expect(result.stdout).not.toContain(code);
    return result;
  };
  const json = async (...args) => JSON.parse((await run(...args, "--json")).stdout);
  const becomes = (state, attempts) =>
    expect.poll(() => app.sql("select state, attempts from stripe_inbox.runs")).toEqual([{ state, attempts }]);

  await server.deliver(event);
  await becomes("dead", 1);
  await expect.poll(() => follow.output.stdout).toContain(event.id);
  expect(await run("status")).toMatchObject({
    code: 1,
    stdout: expect.stringContaining('"orders" has given up on 1 run'),
  });
  expect(await json("events", "--state", "dead")).toMatchObject([{ id: event.id, type: event.type, status: "dead" }]);
  expect((await run("show", "JO@example.com")).stdout).toContain(event.id);
  expect((await run("show", event.id)).stdout).toMatch(/finished mail\n {2}attempt 1 .* failed: out of stock/);
  expect(await json("show", event.id)).toMatchObject({ payload: { data: { object: { client_secret: "***" } } } });

  expect((await run("pause", "order")).stderr).toContain('Did you mean "orders"?');
  await run("pause", "orders");
  expect(await json("retry", event.id)).toEqual({ retried: 1 });
  await expect
    .poll(() => app.sql("select state, due_at from stripe_inbox.runs"))
    .toEqual([{ state: "pending", due_at: null }]);
  await run("resume", "orders");
  await becomes("done", 2);

  const replay = ["replay", "--handler", "orders", "--since", "1h", "--redo", "mail"];
  expect((await run(...replay)).stdout).toContain("Nothing has changed");
  await run(...replay, "--yes");
  await becomes("done", 3);
  expect(server.output.stdout.match(/mailed/g)).toHaveLength(2);

  const metrics = (password) =>
    fetch(new URL("/metrics", server.url), { headers: { authorization: `Basic ${btoa(`:${password}`)}` } });
  expect([(await metrics("guess")).status, await (await metrics("pw")).text()]).toEqual([
    401,
    expect.stringContaining("stripe_inbox_runs{"),
  ]);

  expect(await json("prune")).toMatchObject({ pruned: 0 });
  expect(await json("erase", "cus_1")).toMatchObject({ erased: false, events: 1 });
  expect(await json("erase", "cus_1", "--yes")).toMatchObject({ erased: true, events: 1 });
  expect((await run("show", "cus_1")).code).toBe(1);
  expect(follow.output.stdout.split("\n")).toHaveLength(2);
});

test("doctor finds what is wrong at Stripe and here, each with its fix", async () => {
  const stripe = await fakeStripe();
  onTestFinished(() => stripe.close());
  const app = await project(
    `export default createInbox({ ...${JSON.stringify(stripe.options)}, handlers: { a: on("invoice.paid", () => {}), b: onCheckoutPaid(() => {}) } });`,
  );
  const doctor = async () => {
    const { code, stdout } = await app.run(["doctor", "--json"]);
    const faults = JSON.parse(stdout).filter(({ level }) => level === "problem" || level === "warning");
    expect(faults.every(({ fix }) => fix)).toBe(true);
    expect(stdout).toContain("issuing_authorization.request");
    return { code, faults: Object.fromEntries(faults.map(({ check, fix }) => [check, fix])) };
  };
  const endpoint = {
    id: "we_1",
    url: "https://shop.example/hook",
    status: "disabled",
    enabled_events: ["invoice.paid", "checkout.session.completed"],
    api_version: "2025-03-31.basil",
  };
  stripe.destinations.push(endpoint);
  await app.run(["migrate"]);
  expect(Object.keys((await doctor()).faults)).toEqual(["worker", "alerts", "endpoint", "events"]);

  await app.serve();
  endpoint.status = "enabled";
  expect(await doctor()).toMatchObject({
    code: 1,
    faults: {
      "api version": expect.any(String),
      events: expect.stringMatching(/Subscribe to: checkout.session.async_payment_succeeded/),
    },
  });
  Object.assign(endpoint, { enabled_events: ["*"], api_version: SDK_VERSION });
  expect(await doctor()).toEqual({ code: 0, faults: { alerts: expect.any(String) } });

  const down = await app.run(["doctor"], { DATABASE_URL: "postgres://me:hunter2@127.0.0.1:1/x" });
  expect([down.code, down.stdout]).toEqual([1, expect.stringMatching(/^PROBLEM +database +connect ECONNREFUSED/)]);
});

test("replay refuses to repeat what went to a handler that is gone, until it is told that this is no rename", async () => {
  const app = await project(
    `export default createInbox({ handlers: { [process.env.NAME ?? "after"]: on("*", () => {}) } });`,
  );
  const server = await app.serve([], { NAME: "before" });
  await server.deliver(snapshot());
  await expect.poll(() => app.sql("select state from stripe_inbox.runs")).toEqual([{ state: "done" }]);

  const replay = ["replay", "--handler", "after", "--since", "1h", "--yes"];
  expect(await app.run(replay)).toMatchObject({ code: 2, stderr: expect.stringContaining('went to "before"') });
  expect(await app.sql("select from stripe_inbox.runs")).toHaveLength(1);
  expect((await app.run([...replay, "--not-renamed"])).stdout).toContain("Queued 1 run");
});
