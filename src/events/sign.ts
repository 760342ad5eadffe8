import { createHmac } from "node:crypto";

/** The headers with which Stripe would post this body now. While a secret is rolled, it signs with several. */
export function signedHeaders(body: string, ...secrets: string[]): Record<string, string> {
  const now = Math.floor(Date.now() / 1000);
  const signatures = secrets.map((secret) => createHmac("sha256", secret).update(`${now}.${body}`).digest("hex"));
  return {
    "content-type": "application/json; charset=utf-8",
    "stripe-signature": `t=${now},v1=${signatures.join(",v1=")}`,
  };
}
