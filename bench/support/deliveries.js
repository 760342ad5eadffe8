import { createHmac } from "node:crypto";
import { Agent, request } from "node:http";
import { SECRET, WEBHOOK_PATH } from "./stage.js";

const agent = new Agent({ keepAlive: true });

export function sign(body, secret = SECRET) {
  const now = Math.floor(Date.now() / 1000);
  return `t=${now},v1=${createHmac("sha256", secret).update(`${now}.${body}`).digest("hex")}`;
}

/** Resolves to the status, or to 0 if no answer came within 10 s. */
export function post(port, body, signature = sign(body)) {
  const headers = { "content-type": "application/json", "stripe-signature": signature };
  return new Promise((resolve) => {
    const sent = request({
      host: "127.0.0.1",
      port,
      path: WEBHOOK_PATH,
      method: "POST",
      headers,
      agent,
      timeout: 10_000,
    });
    sent.on("response", (response) => resolve(response.resume().statusCode));
    sent.on("timeout", () => sent.destroy()).on("error", () => resolve(0));
    sent.end(body);
  });
}
