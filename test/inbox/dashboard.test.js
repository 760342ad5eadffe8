import { expect, onTestFinished, test, vi } from "vitest";
import { on } from "../../src/index.js";
import { snapshot } from "../support/events.js";
import { open } from "../support/inbox.js";

async function mount(options = { authorize: () => true }, base = "/admin/stripe") {
  const t = await open({
    dashboardUrl: "https://shop.example/admin/",
    worker: false,
    handlers: { it: on("*", ({ giveUp }) => giveUp("no")) },
  });
  const dashboard = t.inbox.dashboard(options);
  const request = (path, init) => dashboard(new Request(`http://shop.example${base}${path}`, init));
  return { ...t, request, page: async (path) => (await request(path)).text() };
}

test("it is off with neither authorize nor a password, and behind HTTP Basic with a password", async () => {
  const t = await mount({});
  const status = async (path, password) =>
    (await t.request(path, { headers: { authorization: `Basic ${Buffer.from(`me:${password}`).toString("base64")}` } }))
      .status;
  expect(await status("", "")).toBe(404);
  vi.stubEnv("STRIPE_INBOX_DASHBOARD_PASSWORD", "pä:ss");
  onTestFinished(() => void vi.unstubAllEnvs());
  expect([await status("", "guess"), await status("/metrics", ""), await status("", "pä:ss")]).toEqual([401, 401, 200]);
});

test("of 300 guesses only a few are judged, and those who are signed in stay in", async () => {
  vi.stubEnv("STRIPE_INBOX_DASHBOARD_PASSWORD", "sesame");
  onTestFinished(() => void vi.unstubAllEnvs());
  const t = await mount({});
  const get = (credentials, headers) =>
    t.request("", { headers: { authorization: `Basic ${btoa(credentials)}`, ...headers } });
  const [cookie] = (await get("admin:sesame")).headers.get("set-cookie").split(";");
  await get("prometheus:sesame");

  const guesses = await Promise.all(Array.from({ length: 300 }, (_, n) => get(`${n % 2 ? "admin" : "root"}:${n}`)));
  expect(guesses.filter(({ status }) => status === 401)).toHaveLength(10);
  const others = [
    get("root:sesame"),
    get("admin:sesame", { cookie }),
    get("prometheus:sesame"),
    get("admin:guess", { cookie }),
  ];
  expect((await Promise.all(others)).map(({ status }) => status)).toEqual([429, 200, 200, 401]);
  expect(t.log.text()).toContain("A wrong password");
});

test.each([
  [false, 403],
  ["yes", 403],
  [new Response(null, { status: 302 }), 302],
])("authorize must say true (%s)", async (verdict, status) => {
  expect((await (await mount({ authorize: async () => verdict })).request("")).status).toBe(status);
});

test.each([
  ["", undefined],
  ["/a/b", undefined],
  ["/admin/events", "/admin/events"],
])("it mounts at '%s'", async (base, basePath) => {
  const t = await mount({ authorize: () => true, basePath }, base);
  expect(await t.page("")).toContain("Waiting for the first event");
  expect(await t.page("/events/")).toContain(`href="${base}/failures"`);
});

test("a post from another site, or with no origin, retries nothing", async () => {
  const t = await mount();
  const event = snapshot();
  await t.handle(event);
  const post = (headers) => t.request(`/retry?eventId=${event.id}&back=//evil.example`, { method: "POST", headers });
  for (const headers of [
    {},
    { origin: "http://evil.example" },
    { origin: "null" },
    { "sec-fetch-site": "same-site", origin: "http://shop.example" },
  ]) {
    expect((await post(headers)).status).toBe(403);
  }
  expect(await t.runs()).toMatchObject([{ state: "dead" }]);
  expect((await post({ origin: "https://shop.example" })).headers.get("location")).toBe("/admin/stripe/failures");
  expect(await t.runs()).toMatchObject([{ state: "pending" }]);
});

test("odd events and odd queries break no page, and client secrets are masked", async () => {
  const t = await mount();
  const secret = { client_secret: "opaque123", next: { url: "https://x.example/?s=pi_1_secret_abc123" } };
  const events = [
    snapshot("a.b", { customer: "cus_1", ...secret, amount: 5, currency: "not one", name: "\0\ud800" }),
    { id: "evt_bare", type: "ping", created: 1 },
    { ...snapshot(), data: { object: null, previous_attributes: { client_secret: "opaque123" } } },
  ];
  await t.handle(...events);
  for (const path of [
    "",
    "/events",
    "/failures",
    "/failures?handler=it&group=%00&before=x",
    "/payments?from=1000-01-01&to=2999-01-01",
    "/dismiss?id=%00",
    "/events?type=((*%5C&q=%25%25%25",
    "/customers/cus_1",
    "/customers/%00",
    "/events?from=2026-13-45&before=%00&state=x&q=%20",
    ...events.map(({ id }) => `/events/${id}`),
  ]) {
    const response = await t.request(path);
    expect([path, response.status]).toEqual([path, 200]);
    expect(await response.text()).not.toMatch(/opaque123|abc123/);
  }
  expect((await t.request("/events/evt_unknown")).status).toBe(404);
});

test("alerts link to it, and metrics count deliveries, attempts and dead runs", async () => {
  const t = await mount();
  const event = snapshot("a.b", { customer_email: "private@example.com" });
  await t.deliver(event, { signature: "" });
  await t.handle(event, event);
  expect(t.alerts.at(-1)).toMatchObject({ kind: "run_dead", url: `https://shop.example/admin/events/${event.id}` });
  expect(JSON.stringify(t.alerts)).not.toContain("private");
  expect((await t.page("/metrics")).split("\n")).toEqual(
    expect.arrayContaining([
      'stripe_inbox_deliveries_total{mode="test",reason="duplicate"} 1',
      'stripe_inbox_deliveries_total{mode="test",reason="signature_missing"} 1',
      'stripe_inbox_attempts_total{mode="test",handler="it",outcome="failed"} 1',
      'stripe_inbox_runs{mode="test",handler="it",state="dead"} 1',
    ]),
  );
  expect(await t.page("")).toContain("66.6%");
});

test.each([false, true])(
  "a retry is run by the inbox that shows the page, unstarted (serverless: %s)",
  async (serverless) => {
    const broken = await mount();
    const event = snapshot();
    await broken.handle(event);
    const fixed = await open({ schema: broken.schema, serverless, handlers: { it: on("*", () => {}) } });
    const post = new Request(`http://shop.example/retry?eventId=${event.id}`, {
      method: "POST",
      headers: { origin: "http://shop.example" },
    });
    await fixed.inbox.dashboard({ authorize: () => true })(post);
    await expect.poll(fixed.runs).toMatchObject([{ state: "done" }]);
  },
);
