// Runs the workflows of examples/n8n in a real n8n, behind `stripe-inbox serve` and the fake Stripe.
// N8N_FOLDER is where n8n is installed, or will be. That takes some minutes and 1.7 GB.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { json, text as textOfStream } from "node:stream/consumers";
import { after, before, test } from "node:test";
import pg from "pg";
import { fakeStripe } from "../../dist/testing/index.js";
import { freePort, startPostgres, waitForPort } from "../../scripts/postgres.js";
import { delivery, newId, now, SECRET, sign, snapshot, textOf } from "../../test/support/events.js";
import { install, signUp, startN8n, until } from "./n8n.js";
import { attach, createCredential, example, letNothingThrough, named, node, post, publish, wait } from "./workflows.js";

const home = mkdtempSync(join(tmpdir(), "inbox-n8n-"));
let postgres, pool, n8n, editor, credentials;

before(async () => {
  const command = install(resolve(process.env.N8N_FOLDER ?? join(home, "installed")));
  postgres = await startPostgres({ fsync: "off" });
  pool = new pg.Pool({ connectionString: postgres.url });
  await pool.query("create database n8n");
  n8n = await startN8n(command, home, postgres.port);
  editor = await signUp(n8n.url);
  await pool.query(example("table.sql"));
  const key = await editor("POST", "/api-keys", { label: newId("key"), scopes: ["execution:read"], expiresAt: null });
  credentials = {
    postgres: await databaseCredential(postgres.port),
    crypto: await createCredential(editor, "crypto", { hmacSecret: SECRET }),
    n8nApi: await createCredential(editor, "n8nApi", { apiKey: key.rawApiKey, baseUrl: `${n8n.url}/api/v1` }),
  };
});

async function cleanUp() {
  await n8n?.kill();
  await pool?.end();
  await postgres?.remove();
  rmSync(home, { recursive: true, force: true });
}
after(cleanUp);
process.once("SIGINT", () => cleanUp().finally(() => process.exit(130)));

const sql = async (text, values) => (await pool.query(text, values)).rows;

const databaseCredential = (port) =>
  createCredential(editor, "postgres", { host: "127.0.0.1", port, database: "postgres", user: "postgres" });

/** What a user's node calls. It takes a mail unless `gate` throws, and not before `gate` has resolved. */
async function mailService(t, gate = async () => {}) {
  const service = { calls: 0, mails: [] };
  const server = createServer(async (request, response) => {
    const mail = await json(request);
    try {
      await gate(++service.calls, mail);
      service.mails.push(mail);
    } catch {
      response.statusCode = 500;
    }
    response.setHeader("content-type", "application/json").end(JSON.stringify(mail));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return Object.assign(service, { url: `http://127.0.0.1:${server.address().port}` });
}

const failFirst = (call) => assert.notEqual(call, 1);

/** A gate that holds the first call until `open()`. */
function holdFirst() {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  return { open, gate: (call) => call === 1 && opened };
}

/** Publishes receive.json with these branches as the user's nodes, and returns its URL. */
async function receiver(branches, { settings, ...otherCredentials } = {}) {
  const workflow = attach(JSON.parse(example("receive.json")), "Your nodes", branches);
  const path = (named(workflow, "Webhook").parameters.path = newId("path"));
  Object.assign(workflow.settings, settings);
  await publish(editor, workflow, { ...credentials, ...otherCredentials });
  return `${n8n.url}/webhook/${path}`;
}

/** Starts `serve` with a fake Stripe of its own. */
async function inbox(t, variables, flags = []) {
  const stripe = await fakeStripe({ readsPerSecond: Infinity, seed: Math.floor(Math.random() * 2 ** 31) });
  const { STRIPE_INBOX_SCHEMA: schema = newId("inbox"), STRIPE_INBOX_MODE: mode = "test" } = variables;
  const port = await freePort();
  const env = {
    DATABASE_URL: postgres.url,
    STRIPE_INBOX_SCHEMA: schema,
    STRIPE_WEBHOOK_SECRET: `${stripe.options.secret},${SECRET}`,
    STRIPE_SECRET_KEY: stripe.options.apiKey,
    STRIPE_API_BASE: `http://127.0.0.1:${stripe.options.stripeConfig.port}`,
    STRIPE_INBOX_DELIVER_RECEIPT: "true",
    ...variables,
  };
  const command = [resolve(import.meta.dirname, "../../dist/cli/main.js"), "serve", "--port", port, ...flags];
  const child = spawn(process.execPath, command, { cwd: home, env, stdio: ["ignore", "ignore", "pipe"] });
  t.after(() => (child.kill("SIGKILL"), stripe.close()));
  const errors = textOfStream(child.stderr);
  await waitForPort(port).catch(async () => assert.fail((child.kill(), await errors)));
  const url = (stripe.endpoint = `http://127.0.0.1:${port}/webhooks/stripe/${mode}`);

  const attempts = () =>
    sql(`select outcome, error from ${schema}.attempts join ${schema}.runs on id = run_id
         where handler = 'inbox.payment' order by started_at`);
  const attempt = (outcome) =>
    until(`an attempt is ${outcome}`, async () => (await attempts()).find((one) => one.outcome === outcome));
  return { stripe, url, schema, attempts, attempt };
}

async function pay(t, url, variables) {
  const app = await inbox(t, { STRIPE_INBOX_DELIVER_TO: url, ...variables });
  await app.stripe.play("checkout-card");
  return app;
}

const message = (fields) => ({
  id: newId("inbox_payment"),
  type: "inbox.payment",
  livemode: false,
  account: null,
  user: "42",
  sequence: 0,
  data: { object: { name: "Zoë, '$1' {{ 1 + 1 }} 支払い 💳" } },
  ...fields,
});

async function send(url, body, signature) {
  const request = delivery(body, { url, signature });
  request.headers.set("stripe-inbox-receipt", "required");
  const response = await fetch(request);
  return { status: response.status, text: await response.text(), retryAfter: response.headers.get("retry-after") };
}

void test("only a message that is signed, fresh, known and in the right mode is taken, and only once", async (t) => {
  const service = await mailService(t);
  const url = await receiver([[post(service.url)]]);
  const good = message();
  const text = textOf(good);
  const refused = [
    [good, sign(text, "whsec_other"), /Wrong signature/],
    [good, "", /Wrong signature/],
    [good, `t=${now()},v1=undefined`, /Wrong signature/],
    [message(), sign(text), /Wrong signature/],
    [good, sign(text, SECRET, now() - 400), /timestamp/],
    [message({ livemode: true }), undefined, /livemode/],
    [snapshot(), undefined, /Unknown type/],
    ["", undefined, /./],
  ];
  for (const [body, signature, reason] of refused) {
    const answer = await send(url, body, signature);
    assert.equal(answer.status, 400, answer.text);
    assert.match(answer.text, reason);
  }
  assert.match(await (await fetch(delivery(good, { url }))).text(), /STRIPE_INBOX_DELIVER_RECEIPT/);
  const several = `${sign(text).replace(",", `,v1=${"0".repeat(64)},`)},v1=${"1".repeat(64)}`;
  assert.equal((await send(url, good, several)).status, 200);
  assert.equal((await send(url, good)).status, 200);
  assert.deepEqual(service.mails, [good]);
});

void test("ten copies at the same moment have one effect", async (t) => {
  const service = await mailService(t);
  const url = await receiver([[post(service.url)]]);
  const one = message();
  const answers = await Promise.all(Array.from({ length: 10 }, () => send(url, one)));
  for (const { status, text } of answers) assert.ok(status === 200 || status === 503, text);
  assert.equal(service.mails.length, 1);
});

void test("an older subscriber message neither runs beside a newer one nor after it", async (t) => {
  const { gate, open } = holdFirst();
  const service = await mailService(t, gate);
  const url = await receiver([[post(service.url)]]);
  const user = newId("user");
  const state = (step) => message({ type: "inbox.subscriber", user, sequence: 1.8e12 + step });

  const first = send(url, state(1));
  await until("the first is at work", () => service.calls);
  const { status, retryAfter } = await send(url, state(3));
  assert.deepEqual([status, retryAfter, service.calls], [503, "5", 1]);
  open();
  assert.equal((await first).status, 200);
  for (const step of [3, 2, 3]) assert.equal((await send(url, state(step))).status, 200);
  assert.deepEqual(
    service.mails.map((mail) => mail.sequence - 1.8e12),
    [1, 3],
  );
});

void test("a credential that does not work never gives a 2xx, or a second effect", async (t) => {
  const service = await mailService(t);
  const broken = [
    [{ crypto: await createCredential(editor, "crypto", { hmacSecret: "" }) }, /no secret/, 0],
    [{ postgres: await databaseCredential(await freePort()) }, /n8n_work/, 0],
    [{ n8nApi: await createCredential(editor, "n8nApi", { apiKey: "x", baseUrl: `${n8n.url}/api/v1` }) }, /not say/, 1],
  ];
  for (const [credential, reason, mails] of broken) {
    const url = await receiver([[post(service.url)]], credential);
    const one = message();
    for (const answer of [await send(url, one), await send(url, one)]) {
      assert.ok(answer.status >= 400 && !answer.retryAfter, JSON.stringify(answer));
      assert.match(answer.text, reason);
    }
    assert.equal(service.mails.length, mails);
  }
});

void test("n8n's own timeout gives no 2xx while the work goes on", async (t) => {
  const { gate, open } = holdFirst();
  const service = await mailService(t, gate);
  const url = await receiver([[post(service.url)]], { settings: { executionTimeout: 3 } });
  assert.equal((await send(url, message())).status, 500);
  open();
});

void test("a Wait that puts the execution to sleep holds its claim, and a failure after it is retried", async (t) => {
  const resume = await mailService(t);
  const service = await mailService(t, failFirst);
  const tell = post(resume.url, "Tell");
  tell.parameters.jsonBody = "={{ { url: $execution.resumeUrl } }}";
  const url = await receiver([[tell, node("Sleep", "wait", 1.1, { resume: "webhook" }), post(service.url)]]);
  const app = await pay(t, url, { STRIPE_INBOX_TIMEOUT_SECONDS: 5 });
  await app.attempt("postponed");
  assert.equal(resume.calls, 1);
  for (const round of [0, 1])
    await until("it wakes", async () => resume.mails[round] && (await fetch(resume.mails[round].url)).ok);
  await app.attempt("done");
  assert.deepEqual([resume.calls, service.calls, service.mails.length], [2, 2, 1]);
});

void test("a workflow that fails after the duplicate check does the work in the retry", async (t) => {
  const service = await mailService(t, failFirst);
  const app = await pay(t, await receiver([[post(service.url)]]));
  await app.attempt("done");
  assert.match((await app.attempt("failed")).error, /Execution \d+ failed/);
  assert.deepEqual(
    service.mails.map(({ type, user }) => [type, user]),
    [["inbox.payment", "user_1"]],
  );
});

void test("a filter that lets nothing through gives done", async (t) => {
  const service = await mailService(t);
  const app = await pay(t, await receiver([[letNothingThrough(), post(service.url)]]));
  await app.attempt("done");
  assert.deepEqual([(await app.attempts()).length, service.calls], [1, 0]);
});

void test("with two branches, a failure in the second is not done", async (t) => {
  const service = await mailService(t, failFirst);
  const app = await pay(t, await receiver([[letNothingThrough()], [{ ...post(service.url), position: [1100, 2000] }]]));
  await app.attempt("done");
  assert.deepEqual([service.calls, service.mails.length], [2, 1]);
});

void test("a workflow that takes 35 s has one effect, also with a timeout of 5 s", async (t) => {
  const service = await mailService(t);
  const url = await receiver([[wait(35), post(service.url)]]);
  const [patient, hasty] = await Promise.all([pay(t, url), pay(t, url, { STRIPE_INBOX_TIMEOUT_SECONDS: 5 })]);
  await Promise.all([patient.attempt("done"), hasty.attempt("done")]);
  assert.equal((await patient.attempts()).length, 1);
  assert.ok((await hasty.attempts()).some(({ outcome }) => outcome === "postponed"));
  assert.deepEqual([service.mails.length, new Set(service.mails.map(({ id }) => id)).size], [2, 2]);
});

void test("a subscription's payments, refund and end all arrive", async (t) => {
  const service = await mailService(t);
  const app = await inbox(t, { STRIPE_INBOX_DELIVER_TO: await receiver([[post(service.url)]]) });
  const ofType = (type) => service.mails.filter((mail) => mail.type === type);
  const isIdle = async () => (await sql(`select from ${app.schema}.runs where finished_at is null`)).length === 0;
  app.stripe.afterDelivery = () => until("the inbox is idle", isIdle);
  await app.stripe.play("subscription-trial", { reference: newId("user") });
  const [{ count }] = await sql(`select count(*)::int from ${app.schema}.money where status = 'handled'`);
  assert.equal(ofType("inbox.money_back").length, 1);
  assert.equal(ofType("inbox.payment").length, count - 1);
  assert.ok(ofType("inbox.subscriber")[0].data.object.subscription);
  assert.equal(ofType("inbox.subscriber").at(-1).data.object.subscription, null);
});

void test("pull.json: one mail for each event, while executions overlap and one event fails", async (t) => {
  const config = join(home, "pull.mjs");
  writeFileSync(config, 'import { createInbox } from "stripe-inbox";\nexport default createInbox({});');
  const serve = (variables) => inbox(t, { STRIPE_INBOX_SCHEMA: "stripe_inbox", ...variables }, ["--config", config]);
  const app = await serve();
  const liveApp = await serve({ STRIPE_INBOX_MODE: "live", STRIPE_SECRET_KEY: undefined });
  const events = Array.from({ length: 5 }, (_, index) => snapshot(undefined, { note: `\0 ${index}` }));
  const twin = { ...events[0], id: newId("evt") };
  for (const event of [...events, twin, snapshot("invoice.created")])
    assert.equal((await send(app.url, event)).status, 200);
  assert.equal((await send(liveApp.url, snapshot(undefined, {}, { livemode: true }))).status, 200);
  assert.equal((await sql("select from stripe_inbox.events")).length, 8);

  // A claim whose execution n8n has deleted is left for a person, and holds up nothing else.
  await sql("insert into n8n_work (livemode, key, execution, state) values (false, 'evt_0', '999999', 'running')");
  const { gate, open } = holdFirst();
  let failures = 0;
  const service = await mailService(t, (call, { id }) => {
    if (id === events[2].id && failures++ < 2) throw new Error("Refused.");
    return gate(call);
  });
  const workflow = attach(JSON.parse(example("pull.json")), "Your nodes", [[post(service.url)]]);
  named(workflow, "Every minute").parameters.rule.interval = [{ field: "seconds", secondsInterval: 3 }];
  const id = await publish(editor, workflow, credentials);
  t.after(() => editor("POST", `/workflows/${id}/deactivate`, {}));

  await until("later executions have done the others", () => service.mails.length >= 4);
  open();
  const ids = [...events, twin].map((event) => event.id);
  const done = () => sql("select from n8n_work where key = any($1) and state = 'done'", [ids]);
  await until("all are done", async () => (await done()).length === ids.length);
  const byId = (one, other) => one.id.localeCompare(other.id);
  assert.deepEqual(service.mails.toSorted(byId), events.toSorted(byId));
  assert.deepEqual(await sql("select state from n8n_work where key = 'evt_0'"), [{ state: "running" }]);
});

void test("n8n is killed in the middle and answers 200 while it starts, and the work is still done", async (t) => {
  const service = await mailService(t, holdFirst().gate);
  const app = await pay(t, await receiver([[post(service.url)]]));
  await until("it is at work", () => service.calls);
  await n8n.kill();
  // It cannot finish starting while its table of migrations is locked.
  const lock = new pg.Client({ connectionString: Object.assign(new URL(postgres.url), { pathname: "n8n" }).href });
  await lock.connect();
  await lock.query("begin; lock table migrations");
  const started = n8n.start();
  const isStarting = ({ error }) => error?.includes("answered 200 without the message's id");
  await until("an attempt has met the start", async () => (await app.attempts()).some(isStarting));
  await lock.end();
  await started;
  await app.attempt("done");
  assert.equal(service.mails.length, 1);
});
