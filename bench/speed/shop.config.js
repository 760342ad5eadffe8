// A subscription business. It prints the name of each handler that has finished, and for whom.
import { createInbox, on, onMoneyBack, onPayment, onSubscriber } from "../../dist/index.js";

const book =
  (name) =>
  async ({ user, transaction }) => {
    const id = await user();
    await transaction("book", (db) => db.query("insert into effects values ($1, $2)", [name, id]));
    if (id.startsWith("new")) console.log(name, id);
  };

export default createInbox({
  apiKey: "sk_test_fake",
  stripeConfig: JSON.parse(process.env.STRIPE_CONFIG),
  worker: process.env.WORKER !== "false",
  handlers: {
    paid: onPayment(book("paid")),
    back: onMoneyBack(book("back")),
    plan: onSubscriber(book("plan")),
    mail: on("customer.updated", ({ event }) => console.log("mail", event.data.object.id)),
    crm: on("customer.created", () => new Promise(() => {})),
  },
});
