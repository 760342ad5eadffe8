import { writeFileSync } from "node:fs";
import { createInbox, on, onMoneyBack, onPayment, onSubscriber } from "../../dist/index.js";

const nothing = () => {};

export default createInbox({
  apiKey: "sk_test_fake",
  stripeConfig: JSON.parse(process.env.STRIPE_CONFIG),
  readsPerSecond: Infinity,
  worker: false,
  handlers: {
    paid: on("invoice.*", nothing),
    credits: onPayment(nothing),
    back: onMoneyBack(nothing),
    plan: onSubscriber(nothing),
    // `rehearse` needs something to compare.
    ...(process.env.EFFECTS && { noted: onPayment(() => writeFileSync(process.env.EFFECTS, "paid")) }),
    // It has come after the history, so `replay` finds that it has never run.
    ...(process.env.NEW_HANDLER && { added: onPayment(nothing) }),
  },
});
