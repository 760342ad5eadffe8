import { createInbox, deliver } from "../../dist/index.js";

const { url, timeoutMs, stripeConfig } = JSON.parse(process.env.SHOP);

// A config file, because no variable shortens the lease or the pauses between attempts.
export default createInbox({
  apiKey: "sk_test_fake",
  stripeConfig,
  leaseMs: 3000,
  readsPerSecond: 100,
  findUser: ["reference", "metadata.user"],
  retry: { maxAttempts: 100, delayMs: () => 1000 },
  handlers: deliver(url, { timeoutMs }),
});
