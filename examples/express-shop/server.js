import express from "express";
import Stripe from "stripe";
import { toNodeHandler } from "stripe-inbox/node";
import inbox, { stripeConfig } from "./stripe-inbox.config.js";

await inbox.start();
const stripe = new Stripe(process.env.STRIPE_SECRET_KEY, stripeConfig);
const app = express();

app.post("/webhooks/stripe", toNodeHandler(inbox)); // Before any body parser.
app.use(express.json());

app.get("/", (_, response) =>
  response.send('<form action="/checkout" method="post"><button>Buy a teapot for $42</button></form>'),
);

app.post("/checkout", async (request, response) => {
  const session = await stripe.checkout.sessions.create({
    mode: "payment",
    line_items: [{ quantity: 1, price_data: { currency: "usd", unit_amount: 4200, product_data: { name: "Teapot" } } }],
    success_url: `${request.protocol}://${request.host}/success?session_id={CHECKOUT_SESSION_ID}`,
  });
  response.redirect(303, session.url);
});

app.get("/success", async (request, response) => {
  const order = await inbox.sync("checkout.session", request.query.session_id);
  if (!order) response.status(404).send("No such order.");
  else if (order.payment === "failed") response.send("Your payment has failed. Please order again.");
  else if (order.payment !== "paid") response.send("We will ship when your payment has arrived.");
  else response.send(order.settled ? "Your teapot is on its way." : "We are preparing your order.");
});

const port = process.env.PORT ?? 3000;
const server = app.listen(port, "127.0.0.1", () => console.log(`http://localhost:${port}`));

process.once("SIGTERM", () => server.close(() => void inbox.stop()));
