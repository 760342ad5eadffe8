// HANDLERS names the handlers to use. DIST is the build to load them from, which can be that of an earlier release.
const inbox = await import(`${process.env.DIST}/index.js`);

const book = async ({ user, transaction }) => {
  const id = await user();
  await transaction("book", (db) => db.query("insert into effects values ($1)", [id]));
};

export default inbox.createInbox({
  apiKey: "sk_test_fake",
  stripeConfig: JSON.parse(process.env.STRIPE_CONFIG),
  worker: process.env.WORKER !== "false",
  handlers: Object.fromEntries(process.env.HANDLERS.split(",").map((name) => [name, inbox[name](book)])),
});
