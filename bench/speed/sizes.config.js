// Its handlers are FACTOR times as many, or as long, as usual.
import { createInbox, on, onMoneyBack, onPayment, onSubscriber } from "../../dist/index.js";

const factor = Number(process.env.FACTOR);
const nothing = () => {};
const three = Array.from({ length: 3 * factor }, (_, n) => `number_${n}`);

export default createInbox({
  apiKey: "sk_test_fake",
  stripeConfig: JSON.parse(process.env.STRIPE_CONFIG),
  readsPerSecond: Infinity,
  handlers: {
    credits: onPayment(nothing),
    back: onMoneyBack(nothing),
    plan: onSubscriber(nothing),
    body: on("payout.created", nothing),
    steps: on("payout.paid", async ({ step }) => {
      for (const name of three) await step(name, nothing);
    }),
    result: on("payout.failed", ({ step }) => step("long", () => "x".repeat(1000 * factor))),
    ...Object.fromEntries(three.map((name) => [name, on("payout.canceled", nothing)])),
  },
});
