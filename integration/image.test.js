import { once } from "node:events";
import { chmodSync, existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { text } from "node:stream/consumers";
import pg from "pg";
import Stripe from "stripe";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { freePort, startPostgres } from "../scripts/postgres.js";
import { SECRET } from "../test/support/events.js";
import { buildImage } from "./support/dockerfile.js";
import { newDatabase, post, start, withStripe } from "./support/helpers.js";

const isRoot = process.getuid() === 0;
const parent = mkdtempSync(join(tmpdir(), "inbox-image-"));
let image, workdir;

beforeAll(async () => {
  chmodSync(parent, 0o755);
  image = await buildImage(resolve(".."), parent);
  workdir = join(image.root, image.workdir);
  // Only the last stage is shipped.
  for (const name of readdirSync(parent))
    if (join(parent, name) !== image.root) rmSync(join(parent, name), { recursive: true });
}, 900_000);
afterAll(() => rmSync(parent, { recursive: true, force: true }));

/** A container's commands. A free port stands for the one that the image exposes. */
async function container(variables, mounted = {}) {
  const port = await freePort();
  for (const [name, content] of Object.entries(mounted)) writeFileSync(join(workdir, name), content);
  // Whoever is not root cannot change user, and gives up the right to write instead.
  if (!isRoot) chmodSync(workdir, 0o555);
  onTestFinished(() => {
    chmodSync(workdir, 0o755);
    for (const name of readdirSync(workdir)) rmSync(join(workdir, name), { recursive: true });
  });

  const nothingInherited = Object.fromEntries(Object.keys(process.env).map((name) => [name, undefined]));
  function exec(...command) {
    const [program, ...args] = command.map((word) => word.replaceAll(image.port, port));
    const env = { ...nothingInherited, PATH: image.bin, ...variables };
    return start(program, args, { cwd: workdir, env, ...(isRoot && { uid: image.uid, gid: image.gid }) });
  }
  const run = (...args) => exec(...image.entrypoint, ...(args.length > 0 ? args : image.cmd));
  return {
    exec,
    run,
    url: `http://127.0.0.1:${port}/webhooks/stripe/test`,
    health: () => exec(...image.healthcheck).exited,
    async serve() {
      const server = run();
      await expect.poll(server.output).toContain("Receiving test events");
      return server;
    },
  };
}

/** As in deploy/compose.yaml, the password is not in the URL. */
async function postgresWithPassword() {
  const rules = join(parent, "pg_hba.conf");
  writeFileSync(rules, "host all postgres 127.0.0.1/32 trust\nhost all inbox 127.0.0.1/32 scram-sha-256\n");
  const { url, port, crash, remove } = await startPostgres({ fsync: "off", hba_file: rules });
  onTestFinished(remove);
  const PGPASSWORD = "a/b@c#d%";
  const admin = new pg.Pool({ connectionString: url });
  await admin.query(`create user inbox password '${PGPASSWORD}'`);
  await admin.query("create database inbox owner inbox").finally(() => admin.end());
  return { crash, variables: { DATABASE_URL: `postgres://inbox@127.0.0.1:${port}/inbox`, PGPASSWORD } };
}

async function succeeds(command) {
  expect(await command.exited, command.output()).toBe(0);
  return command.output();
}

test("the image has no privileges and no development tools, and listens beyond its own loopback", () => {
  expect(image.uid).not.toBe(0);
  expect(image.cmd.join(" ")).toContain("--host 0.0.0.0");
  expect(readdirSync(workdir)).toEqual([]);
  const has = (name) => existsSync(join(image.root, "usr/local/lib/node_modules/stripe-inbox/node_modules", name));
  expect(["stripe", "typescript", "vitest", "stripe-11"].filter(has)).toEqual(["stripe"]);
});

test("with variables alone it delivers a payment, and finishes that delivery after SIGTERM", async () => {
  const { stripe, env } = await withStripe();
  const database = await newDatabase();
  const requests = [];
  const receiver = createServer(async (request, response) => {
    requests.push({ body: await text(request), signature: request.headers["stripe-signature"], response });
  });
  await once(receiver.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => receiver.close().closeAllConnections());
  const inbox = await container({
    DATABASE_URL: database.url,
    STRIPE_WEBHOOK_SECRET: env.STRIPE_WEBHOOK_SECRET,
    STRIPE_SECRET_KEY: env.STRIPE_SECRET_KEY,
    STRIPE_API_BASE: `http://127.0.0.1:${stripe.options.stripeConfig.port}`,
    STRIPE_INBOX_DELIVER_TO: `http://127.0.0.1:${receiver.address().port}`,
  });
  const server = await inbox.serve();

  stripe.endpoint = inbox.url;
  await stripe.play("checkout-card", { reference: "42" });
  await expect.poll(() => requests.length).toBe(1);
  const [{ body, signature, response }] = requests;
  const message = Stripe.webhooks.constructEvent(body, signature, env.STRIPE_WEBHOOK_SECRET);
  expect(message).toMatchObject({ type: "inbox.payment", user: "42" });

  server.child.kill("SIGTERM");
  const isListening = () => fetch(inbox.url).then(Boolean, () => false);
  await expect.poll(isListening).toBe(false);
  response.end();
  await succeeds(server);
  expect((await database.runs()).filter((run) => run.handler === "inbox.payment")).toMatchObject([{ state: "done" }]);
});

test("it loads a mounted config file, answers status, and is healthy only with its database", async () => {
  const postgres = await postgresWithPassword();
  const config = `import { createInbox, on } from "stripe-inbox";
    const say = (id: string): void => console.log("handled " + id);
    const paid = on("invoice.paid", ({ event }) => say(event.data.object.id));
    export default createInbox({ mode: "test", handlers: { paid } });`;
  const inbox = await container(
    { ...postgres.variables, STRIPE_WEBHOOK_SECRET: SECRET },
    { "stripe-inbox.config.ts": config },
  );
  expect(await inbox.health()).toBe(1);
  const server = await inbox.serve();
  await expect.poll(inbox.health).toBe(0);

  const event = { id: "evt_1", type: "invoice.paid", created: 1, livemode: false, data: { object: { id: "in_1" } } };
  expect(await post(inbox.url, event)).toBe(200);
  await expect.poll(server.output).toContain("handled in_1");
  expect(await succeeds(inbox.run("status"))).toMatch(/^Last event +(?!never)\w/m);
  expect(await succeeds(inbox.exec("stripe-inbox", "status"))).toMatch(/^Last event +(?!never)\w/m);

  await postgres.crash();
  await expect.poll(inbox.health).toBe(1);
  expect(server.child.exitCode).toBeNull();
});

test("with no database it does not start, and says what to set", async () => {
  const inbox = await container({
    STRIPE_WEBHOOK_SECRET: SECRET,
    STRIPE_INBOX_FORWARD_TO: `http://127.0.0.1:${await freePort()}`,
  });
  const server = inbox.run();
  await expect.poll(server.output).toContain("Set DATABASE_URL");
  expect(await server.exited).toBe(2);
});
