// Hostile input and a dead database, against one `serve` that is killed if it outgrows its cap.
import { connect } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { post, sign } from "../support/deliveries.js";
import { invoicePaid } from "../support/events.js";
import { printTable } from "../support/report.js";
import { COMMAND, memoryOf, postgres, server, until, WEBHOOK_PATH } from "../support/stage.js";

const HEAP_MB = 128;
const CAP_MB = 400;
const FORGED = sign("", "whsec_wrong");
const MEGABYTE = Buffer.alloc(2 ** 20, "x");

/** Writes the start of a request, and resolves when the server hangs up or the time is over. */
function sendPart(port, header, chunks, signal) {
  const socket = connect({ port, host: "127.0.0.1" })
    .on("error", () => {})
    .resume();
  socket.write(`POST ${WEBHOOK_PATH} HTTP/1.1\r\nhost: x\r\nstripe-signature: ${FORGED}\r\n${header}\r\n\r\n`);
  for (const chunk of chunks) socket.write(chunk);
  return new Promise((closed) => {
    const watch = setInterval(() => signal.aborted && socket.destroy(), 500);
    socket.on("close", () => closed(clearInterval(watch)));
  });
}

const nested = (depth) => "[".repeat(depth) + "]".repeat(depth);
const deepForgery = `[${Array.from({ length: 300 }, () => nested(3000)).join(",")}]`;
const deepEvent = () => invoicePaid().replace('"footer": null', `"footer": ${nested(200_000)}`);
const chunked = Array.from({ length: 10 }, () => ["100000\r\n", MEGABYTE, "\r\n"]).flat();

/** For each: how many senders, and what each does over and over. */
const ATTACKS = {
  "10 MB bodies, declared": [
    16,
    (port, signal) => sendPart(port, `content-length: ${10 * 2 ** 20}`, [MEGABYTE], signal),
  ],
  "10 MB bodies, undeclared": [16, (port, signal) => sendPart(port, "transfer-encoding: chunked", chunked, signal)],
  "Forged bodies, 3,000 deep": [4, (port) => post(port, deepForgery, FORGED)],
  "Signed bodies, 200,000 deep": [2, (port) => post(port, deepEvent())],
  "1,000 bodies that stall after 1 MB": [
    1000,
    (port, signal) => sendPart(port, "content-length: 2000000", [MEGABYTE], signal),
  ],
  "A flood of bad signatures": [64, (port) => post(port, invoicePaid(), FORGED)],
};

export async function abuse(short) {
  const database = await postgres();
  const config = join(import.meta.dirname, "../speed/inbox.config.js");
  const serve = await server([`--max-old-space-size=${HEAP_MB}`, COMMAND, "serve", "--config", config], {
    DATABASE_URL: database.url,
  });
  const acknowledged = [];
  const rows = [];

  /** Good deliveries go on beside the trouble. One that gets no 200 is sent again, as Stripe would. */
  async function measure(name, goodSenders, trouble) {
    const row = { name, peak: 0, through: 0, refused: 0 };
    const over = new AbortController();
    const deliver = async () => {
      const body = invoicePaid();
      for (; (await post(serve.port, body)) !== 200 && serve.child.signalCode === null; await sleep(200)) row.refused++;
      acknowledged.push(JSON.parse(body).id);
      row.through++;
      await sleep(goodSenders);
    };
    const watch = async () => {
      row.peak = Math.max(row.peak, await memoryOf(serve));
      if (row.peak > CAP_MB) await serve.kill();
      await sleep(100);
    };
    const beside = Promise.all([keepDoing(goodSenders, deliver, over.signal), keepDoing(1, watch, over.signal)]);
    await trouble();
    over.abort();
    await beside;
    if (serve.child.signalCode)
      throw new Error(`The server did not survive: ${name}. It had ${Math.round(row.peak)} MB.`);
    rows.push(row);
  }

  for (const [name, [senders, attack]] of Object.entries(ATTACKS)) {
    const signal = AbortSignal.timeout(short ? 3000 : 15_000);
    await measure(name, 10, () => keepDoing(senders, () => attack(serve.port, signal), signal));
  }
  const unharmed = rows.every(({ refused, through }) => refused === 0 && through > 0);
  const downMs = short ? 5000 : 60_000;
  await measure(`The database down for ${downMs / 1000} s, 500 senders`, 500, async () => {
    await sleep(2000).then(database.crash);
    await sleep(downMs).then(database.start);
  });

  const count = async (where) =>
    (await database.sql(`select from stripe_inbox.runs where event_id = any ($1) and ${where}`, [acknowledged])).length;
  await until("the handlers", async () => (await count("finished_at is null")) === 0, 120_000, 1000);
  const lost = acknowledged.length - (await count("state = 'done'"));
  printTable(
    [`With a heap of ${HEAP_MB} MB`, "Peak memory, MB", "Good deliveries", "Sent again"],
    rows.map(({ name, peak, through, refused }) => [name, peak, through, refused]),
  );
  console.log(`Of those deliveries, ${lost} were not handled.\n`);
  return unharmed && lost === 0;
}

function keepDoing(senders, work, signal) {
  return Promise.all(
    Array.from({ length: senders }, async () => {
      while (!signal.aborted) await work();
    }),
  );
}
