import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { project } from "../support/command.js";

test("init, serve and a sample event work in an empty folder", async () => {
  const app = await project();
  expect(await app.run(["init"])).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("Wrote stripe-inbox.config.mjs"),
  });
  const server = await app.serve();
  expect((await app.run(["send", "invoice.payment_failed", "--to", server.url])).code).toBe(0);
  await expect.poll(() => server.output.stderr).toContain("Please pay in_");
  expect(await app.run(["send", "invoice.payed"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('Did you mean "invoice.paid"?'),
  });
});

test("init keeps the files that are there, in any language, and imports the config that it found", async () => {
  const files = {
    "package.json": `\ufeff${JSON.stringify({ dependencies: { next: "*" } })}\r\n`,
    "tsconfig.json": "{}",
    "stripe-inbox.config.js": "// mine",
    "instrumentation.js": "// mine",
  };
  const app = await project(undefined, { files, template: false });
  const read = (name) => readFileSync(join(app.cwd, name), "utf8");
  expect((await app.run(["init"])).stdout.match(/(?<=Kept )\S+/g)).toEqual([
    "stripe-inbox.config.js",
    "instrumentation.js",
  ]);
  expect(Object.keys(files).map(read)).toEqual(Object.values(files));
  expect(read("app/api/stripe/route.ts")).toContain('from "../../../stripe-inbox.config.js"');
  expect((await app.run(["init"])).stdout).not.toContain("Wrote");
});
