import { join } from "node:path";
import { server } from "../support/stage.js";
import { requests, send } from "./load.js";
import { interleave, printRatios } from "./rounds.js";
import { newDatabase, redis, serve } from "./setup.js";

/** Nobody works off the queue meanwhile, for us or for them. */
export async function acks(cluster) {
  const REDIS_PORT = await redis();
  const peer = async (name) =>
    server([join(import.meta.dirname, "peer-receiver.js"), name], {
      DATABASE_URL: (await newDatabase(cluster)).url,
      REDIS_PORT,
    });
  const servers = {
    ours: await serve(await newDatabase(cluster), { WORKER: "false" }),
    pgBoss: await peer("pg-boss"),
    bullmq: await peer("bullmq"),
    nothing: await peer("nothing"),
  };

  const measure =
    ({ port }) =>
    async () => {
      const [warmUp, measured] = [requests(5000), requests(40_000)];
      await cluster.sql("checkpoint");
      await send(port, warmUp, 1500);
      return (await send(port, measured, 4000)).rate;
    };
  const rates = await interleave(
    Object.fromEntries(Object.entries(servers).map(([name, one]) => [name, measure(one)])),
  );
  printRatios("Acknowledgements a second, against", [
    ["Express, `constructEvent`, an id insert and pg-boss", rates.ours, rates.pgBoss, 8],
    ["The same with BullMQ", rates.ours, rates.bullmq, 2.5],
    ["`node:http` that verifies and stores nothing", rates.ours, rates.nothing, 0.5],
  ]);
}
