// A sender that costs as little as it can, since it shares the machine with what it measures.
import { connect } from "node:net";
import { sign } from "../support/deliveries.js";
import { invoiceEvent } from "../support/events.js";
import { WEBHOOK_PATH } from "../support/stage.js";

const CONNECTIONS = 64;

/** Whole signed requests, made ahead of the measurement. */
export function requests(count, customer) {
  return Array.from({ length: count }, () => {
    const body = invoiceEvent(customer);
    const headers = `host: x\r\ncontent-type: application/json\r\nstripe-signature: ${sign(body)}\r\ncontent-length: ${body.length}`;
    return Buffer.from(`POST ${WEBHOOK_PATH} HTTP/1.1\r\n${headers}\r\n\r\n${body}`);
  });
}

/** Sends them over 64 connections, for at most `ms`. Resolves to the rate and each one's time. Anything but a 200 throws. */
export async function send(port, all, ms = Infinity) {
  const began = performance.now();
  const times = [];
  let next = 0;
  const converse = (resolve, reject) => {
    const socket = connect({ port, host: "127.0.0.1", noDelay: true }).on("error", reject);
    let sentAt;
    const ask = () => {
      sentAt = performance.now();
      if (next < all.length && sentAt - began < ms) socket.write(all[next++]);
      else resolve(socket.destroy());
    };
    socket.on("connect", ask).on("data", (answer) => {
      if (answer.toString("latin1", 0, 12) !== "HTTP/1.1 200") return reject(new Error(String(answer)));
      times.push(performance.now() - sentAt);
      ask();
    });
  };
  await Promise.all(Array.from({ length: CONNECTIONS }, () => new Promise(converse)));
  return { rate: (1000 * times.length) / (performance.now() - began), times };
}

/** Delivers any number of new events. */
export async function fill(port, count, customer) {
  for (let left = count; left > 0; left -= 10_000) await send(port, requests(Math.min(left, 10_000), customer));
}
