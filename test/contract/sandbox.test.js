import { expect, onTestFinished, test } from "vitest";
import { fakeStripe } from "../../src/testing/index.js";
import { recordSandbox } from "./sandbox.js";

async function standIn() {
  const fake = await fakeStripe({ readsPerSecond: Infinity });
  onTestFinished(() => fake.close());
  return { fake, record: (key) => recordSandbox(key, { config: fake.options.stripeConfig, patienceMs: 0 }) };
}

test.each(["sk_live_1", "rk_live_1", "sk_org_live_1", "sk_live_sk_test_1", " sk_live_1", "pk_test_1", ""])(
  "the key %j is refused before any request",
  async (key) => {
    const { fake, record } = await standIn();
    await expect(record(key)).rejects.toThrow("only a key that begins with sk_test_ or rk_test_");
    expect(fake.requests).toEqual([]);
  },
);

test("a step that fails is reported, the others go on, and each customer is deleted", async () => {
  const { fake, record } = await standIn();
  // The fake opens no dispute for a test card, so that step fails.
  const { recordings, failures } = await record(fake.options.apiKey);
  expect(failures).toEqual(recordings.map(() => expect.stringMatching(/^a dispute that is lost, in .*No dispute/)));
  for (const { exchanges } of recordings) {
    expect(exchanges.filter(({ path }) => path === "/v1/checkout/sessions")).toHaveLength(3);
    expect(exchanges.at(-1).body).toMatchObject({ object: "customer", deleted: true });
  }
  expect(JSON.stringify(recordings)).not.toContain(fake.options.apiKey);
});
