import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { beforeAll, expect, inject, onTestFinished, test } from "vitest";
import { start } from "./support/helpers.js";
import { newProject } from "./support/project.js";

const folder = inject("outside");
// Stripe's own binary. Other processors run it under qemu-user.
const binary = [...(process.arch === "x64" ? [] : ["qemu-x86_64"]), join(folder, "package/bin/stripe")];

beforeAll(() => {
  const packed = execFileSync("npm", ["pack", "--silent", "@stripe/cli-linux-x64@1.52.0"], {
    cwd: folder,
    encoding: "utf8",
  });
  execFileSync("tar", ["-xzf", packed.trim()], { cwd: folder });
});

/** Whether the CLI takes the line, and goes on to ask the API for a session. */
async function isAccepted(line) {
  let asked = false;
  const api = createServer(async (request, response) => {
    asked ||= request.url.includes("/stripecli/sessions");
    await text(request);
    response.writeHead(401).end("{}");
  });
  await once(api.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => api.close().closeAllConnections());
  const base = `http://127.0.0.1:${api.address().port}`;
  const env = {
    HOME: folder,
    XDG_CONFIG_HOME: folder,
    STRIPE_API_KEY: "sk_test_0123456789abcdef",
    STRIPE_CLI_TELEMETRY_OPTOUT: "1",
    DO_NOT_TRACK: "1",
    STRIPE_NO_AUTO_UPDATE: "1",
    STRIPE_CLI_NO_PLUGIN_AUTO_INSTALL: "1",
    HTTPS_PROXY: base,
  };
  const cli = start("sh", ["-c", `${line.replace(/^stripe/, binary.join(" "))} --skip-update --api-base ${base}`], {
    env,
  });
  await expect.poll(() => asked || cli.child.exitCode !== null).toBe(true);
  return asked && !/not a valid|warning/i.test(cli.output());
}

test("the CLI refuses a line that names no events", async () => {
  expect(await isAccepted("stripe listen --forward-to 127.0.0.1:1")).toBe(false);
});

test.each([
  [
    "a type, a pattern and a payment handler",
    '{ a: on("payout.paid", () => {}), b: on("plan.*", () => {}), c: onRefund(() => {}) }',
  ],
  ["both formats", '{ a: on("*", () => {}), b: on("v1.billing.meter.no_meter_found", () => {}) }'],
  ["a relay", '{ a: forward("http://127.0.0.1:1") }'],
  ["no handlers", "{}"],
])("the CLI takes the line for %s", async (_, handlers) => {
  const config = `import { createInbox, forward, on, onRefund } from "stripe-inbox"; export default createInbox({ handlers: ${handlers} });`;
  const { listen } = JSON.parse(await newProject({ "stripe-inbox.config.mjs": config }).command("endpoint", "--json"));
  expect(listen).not.toEqual([]);
  for (const line of listen) expect(await isAccepted(line), line).toBe(true);
});

test("the CLI takes the line that init prints", async () => {
  expect(await isAccepted(/stripe listen .*--forward-to.*/.exec(await newProject({}).command("init"))[0])).toBe(true);
});
