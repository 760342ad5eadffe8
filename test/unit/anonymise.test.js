import { expect, test } from "vitest";
import { peopleRemover, withoutSecrets } from "../../src/operate/anonymise.js";

test.each([
  [{ success_url: "https://shop.example/ok?email=greta%40corp.de" }, /greta|corp/],
  [{ success_url: "https://shop.example/ok?plan=pro&login_token=abc123" }, /abc123/],
  [{ after_expiration: { recovery: { url: "https://buy.stripe.com/r/live_abc123" } } }, /abc123/],
  [{ evidence: { access_activity_log: "Signed in from the clinic" } }, /clinic/],
])("an export keeps nothing private of %j", (object, secret) => {
  expect(JSON.stringify(peopleRemover([object])(withoutSecrets(object)))).not.toMatch(secret);
});
