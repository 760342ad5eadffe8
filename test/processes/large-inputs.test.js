import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { available } from "../support/available.js";
import { project } from "../support/command.js";
import { snapshot } from "../support/events.js";

vi.setConfig({ testTimeout: 300_000 });

const CONFIG = 'export default createInbox({ mode: "test", worker: false });';
const SMALL_HEAP = { NODE_OPTIONS: "--max-old-space-size=64" };

test.each([
  ["larger than the limit of 32 MB", () => "[" + "{},".repeat(1000).repeat(12_000) + "{}]"],
  ["deeper than the limit of 64 levels", () => "[".repeat(2_000_000) + "]".repeat(2_000_000)],
])("send and trigger refuse a file that is %s", async (limit, text) => {
  const { run } = await project(CONFIG, { files: { "big.json": text() }, template: false, env: SMALL_HEAP });
  for (const command of ["send", "trigger"])
    expect(await run([command, "big.json"])).toMatchObject({ code: 2, stderr: expect.stringContaining(limit) });
});

test.runIf(available.postgres)("export and events write more than their memory holds", async () => {
  const { run, serve, cwd } = await project(CONFIG, { engine: "postgres" });
  const server = await serve();
  const customer = { customer: "cus_1", notes: "!".repeat(1_000_000) };
  const events = Array.from({ length: 70 }, (_, n) =>
    snapshot("invoice.updated", { ...customer, id: "in_1", description: `For Zoe Martin, ${n}` }, { created: 1e9 + n }),
  );
  // Her name is known only from the last event, and is quoted in all before it.
  events.at(-1).data.object.customer_name = "Zoe Martin";
  for (const event of events.toReversed()) expect(await server.deliver(event)).toBe(200);
  const deep = snapshot("invoice.updated", { customer: "cus_1", deep: "DEEP" });
  await server.deliver(JSON.stringify(deep).replace('"DEEP"', "[".repeat(50_000) + "]".repeat(50_000)));

  const { code, stderr } = await run(["export", "cus_1", "--out", "all.json"], SMALL_HEAP);
  expect([code, stderr]).toEqual([0, expect.stringMatching(`${deep.id} is left out[^]*larger than the 32 MB`)]);
  const exported = JSON.parse(readFileSync(join(cwd, "all.json"), "utf8")).events;
  expect(exported.map(({ id, data }) => [id, data.object.description])).toEqual(
    events.map(({ id }, n) => [id, `For Person 1, ${n}`]),
  );

  const { stdout } = await run(["events", "--limit", "1000", "--json"], SMALL_HEAP);
  expect(JSON.parse(stdout).map(({ id }) => id)).toEqual([...events.toReversed(), deep].map(({ id }) => id));
});
