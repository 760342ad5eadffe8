import { execFile } from "node:child_process";
import { once } from "node:events";
import { existsSync, readdirSync } from "node:fs";
import { connect } from "node:net";
import { resolve } from "node:path";
import { promisify } from "node:util";
import { describe, expect, test } from "vitest";
import { engines, project } from "../support/command.js";
import { SECRET, snapshot, textOf } from "../support/events.js";

const plain = `export default createInbox({ mode: "test", handlers: { all: on("*", () => {}, { accounts: "all" }) } });`;

describe("serve", () => {
  test("loads a TypeScript config and a .env saved on Windows, and on SIGTERM finishes its run and exits 0", async () => {
    const app = await project(null, {
      env: { STRIPE_WEBHOOK_SECRET: undefined },
      files: {
        ".env": `\uFEFFSTRIPE_WEBHOOK_SECRET = "${SECRET}" # from stripe listen\r\nOTHER=1\r\n`,
        "stripe-inbox.config.ts": `import { createInbox, on, type Inbox } from "stripe-inbox";
          const slow = on("*", () => { console.log("began"); return new Promise<void>((done) => setTimeout(done, 500)); });
          export default createInbox({ handlers: { slow } }) satisfies Inbox;`,
      },
    });
    const server = await app.serve();
    await expect
      .poll(() => server.output.stdout)
      .toMatch(
        /stripe listen --(all-snapshot|events \S+) --forward-to http:\/\/127.0.0.1:\d+\/webhooks\/stripe\/test\n/,
      );
    expect(await server.deliver(snapshot())).toBe(200);
    await expect.poll(() => server.output.stdout).toContain("began");
    expect((await server.kill("SIGTERM")).code).toBe(0);
    expect(await app.sql("select state from stripe_inbox.runs")).toEqual([{ state: "done" }]);
  });

  test("answers 413 and 404, and hangs up on a slow sender", async () => {
    const server = await (await project(plain)).serve();
    const { port, pathname } = new URL(server.url);
    const answerTo = async (length) => {
      const socket = connect(port, "127.0.0.1").setEncoding("utf8");
      socket.write(`POST ${pathname} HTTP/1.1\r\nhost: x\r\ncontent-length: ${length}\r\n\r\n{`);
      return (await once(socket, "data"))[0];
    };
    expect(await answerTo(3e6)).toContain("413");
    expect(await (await fetch(new URL("/webhook", server.url))).text()).toContain(
      "Webhooks go to /webhooks/stripe/test",
    );
    expect(await answerTo(100)).toContain("408");
  });

  test.skipIf(!engines.includes("postgres"))("mounts a live and a test inbox side by side", async () => {
    const app = await project(`export default ["test", "live"].map((mode) => createInbox({ mode }));`, {
      engine: "postgres",
    });
    const server = await app.serve();
    await expect.poll(() => server.output.stdout).toMatch(/listen --live .*\/webhooks\/stripe\/live/);
    expect(await server.deliver(snapshot("a.b", {}, { livemode: true }))).toBe(400);
  });
});

describe("send", () => {
  const event = textOf(snapshot("charge.succeeded"));
  const files = {
    "event.json": event,
    "windows.json": `\uFEFF${event.replaceAll("\n", "\r\n")}`,
    "list.json": `[${event}]`,
    "bad.json": "{",
  };

  test("posts saved events as they are, or as fresh ones", async () => {
    const app = await project(plain, { files });
    const { url } = await app.serve();
    const reasons = async (...flags) =>
      (await app.run(["send", "event.json", "windows.json", "list.json", "--to", url, ...flags])).stdout.match(
        /^200 \w+/gm,
      );
    expect(await reasons()).toEqual(["200 stored", "200 duplicate", "200 duplicate"]);
    expect(await reasons("--fresh")).toEqual(["200 stored", "200 stored", "200 stored"]);

    expect(await app.run(["send", "event.json", "--to", url], { STRIPE_WEBHOOK_SECRET: "whsec_other" })).toMatchObject({
      code: 1,
      stdout: expect.stringContaining("400 signature_mismatch"),
    });
    expect(await app.run(["send", "event.json", "bad.json", "--to", url])).toMatchObject({
      code: 2,
      stdout: "",
      stderr: expect.stringContaining("bad.json is not JSON"),
    });
  });

  // A folder of events as Stripe really sent them, which the repository does not hold.
  const published = process.env.PUBLISHED_EVENTS && resolve(process.env.PUBLISHED_EVENTS);
  if (published && existsSync(published)) {
    test.each(engines)("every published event is answered 200, stored and handled once (%s)", async (engine) => {
      const count = readdirSync(published, { recursive: true }).filter((file) => file.endsWith(".json")).length;
      const app = await project(plain, { engine });
      const { code, stdout } = await app.run(["send", published, "--fresh", "--to", (await app.serve()).url]);
      expect([code, stdout.match(/^200 stored/gm).length]).toEqual([0, count]);
      await expect
        .poll(() => app.sql("select distinct event_id from stripe_inbox.runs where state = 'done' and attempts = 1"))
        .toHaveLength(count);
      expect(await app.sql("select from stripe_inbox.runs")).toHaveLength(count);
    });
  }
});

test.each(engines)(
  "migrate --sql prints a script that can be applied twice, and leaves migrate nothing to do (%s)",
  async (engine) => {
    const app = await project(`export default createInbox({ mode: "test", schema: "preview-42" });`, { engine });
    const { stdout } = await app.run(["migrate", "--sql"]);
    await app.sql(stdout);
    await app.sql(stdout);
    expect((await app.run(["migrate"])).stdout).toBe('"preview-42" is up to date.\n');
  },
);

test.each([
  ["no config file", null, ["serve"], {}, "There is no stripe-inbox.config.ts"],
  ["a config with no inbox", "export default {};", ["serve"], {}, "must default-export an inbox"],
  ["no secret", plain, ["serve"], { STRIPE_WEBHOOK_SECRET: "" }, "STRIPE_WEBHOOK_SECRET"],
  ["an API key for a secret", plain, ["serve"], { STRIPE_WEBHOOK_SECRET: "sk_test_1" }, "is an API key"],
  ...["DELIVER", "FORWARD"].map((how) => [
    `${how.toLowerCase()} with no secret to sign with`,
    plain,
    ["work"],
    {
      STRIPE_WEBHOOK_SECRET: "",
      STRIPE_SECRET_KEY: "sk_test_1",
      STRIPE_API_BASE: "http://127.0.0.1:1",
      [`STRIPE_INBOX_${how}_TO`]: "http://127.0.0.1:1",
    },
    `${how.toLowerCase()}() needs a secret to sign with`,
  ]),
  ["a bad port", plain, ["serve", "--port", "http"], {}, "0 to 65535"],
  ["a misspelt command", plain, ["serv"], {}, "Did you mean serve?"],
])("%s exits 2 and says why", async (_, config, args, env, message) => {
  expect(await (await project(config, { template: false })).run(args, env)).toMatchObject({
    code: 2,
    stderr: expect.stringContaining(message),
  });
});

test("the demo runs with no settings, and finds its own books in order", async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ["demo/run.js"]);
  expect(stdout).toContain("none lost, none doubled");
});
