import { beforeAll, describe, expect, inject, test } from "vitest";
import { published } from "../support/recordings.js";
import { assumptions } from "./assumptions.js";
import { evidenceOf } from "./evidence.js";
import { recordFake } from "./fake.js";
import { recordSandbox } from "./sandbox.js";

/** One test for each assumption. It is skipped if no recording shows it, unless `showsAll`. */
function checkAssumptions(record, { showsAll = false } = {}) {
  let evidence;
  beforeAll(async () => void (evidence = (await record()).map(evidenceOf)), 20 * 60_000);

  test.for(assumptions.map((one) => [one.name, one]))("%s", ([, { cases, check }], { skip }) => {
    const found = evidence.flatMap((shown) => cases(shown).map((one) => () => check(one, shown)));
    if (found.length === 0 && !showsAll) skip("Nothing here shows it.");
    expect(found.length, "cases").toBeGreaterThan(0);
    for (const checkCase of found) checkCase();
  });
}

describe("the fake", () => checkAssumptions(recordFake, { showsAll: true }));

// This answer of 2022 lacks an expansion that all later answers to the same request have. We take its URL for edited.
const edited = published["subscription-connect"]?.exchanges.find(({ path }) => path.startsWith("/v1/charges/"));
if (edited) edited.path = edited.path.replace("expand%5B%5D=balance_transaction&", "");

describe.skipIf(Object.keys(published).length === 0)("published recordings", () =>
  checkAssumptions(() => Object.values(published)),
);

// Only `npm run test:contract` goes there, whatever the environment holds.
const { CONTRACT_STRIPE_KEY: key, CONTRACT_STRIPE_PORT: port } = process.env;
describe.skipIf(inject("engine") !== "sandbox" || !key)("a sandbox", () => {
  const local = port ? { config: { host: "127.0.0.1", port, protocol: "http" }, patienceMs: 0 } : {};
  let sandbox;
  checkAssumptions(async () => (sandbox = await recordSandbox(key, local)).recordings);
  test("it accepts every step", () => expect(sandbox.failures).toEqual([]));
});
