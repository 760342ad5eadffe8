import { cpus } from "node:os";
import { join } from "node:path";
import { server } from "../support/stage.js";
import { requests, send } from "./load.js";
import { interleave, printRatios } from "./rounds.js";
import { newDatabase, redis, serve } from "./setup.js";

const busyMs = () => cpus().reduce((sum, { times }) => sum + times.user + times.nice + times.sys + times.irq, 0);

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
    bare: await peer("bare"),
    nothing: await peer("nothing"),
  };

  const measure =
    ({ port }) =>
    async () => {
      const [warmUp, measured] = [requests(5000), requests(40_000)];
      await cluster.sql("checkpoint");
      await send(port, warmUp, 1500);
      const before = busyMs();
      const { rate, times } = await send(port, measured, 4000);
      return { rate, neverIdle: (1000 * cpus().length * times.length) / (busyMs() - before) };
    };
  const found = await interleave(
    Object.fromEntries(Object.entries(servers).map(([name, one]) => [name, measure(one)])),
  );
  const of = (name, figure = "rate") => found[name].map((sample) => sample[figure]);
  const against = (ours) => [
    ["Express, `constructEvent`, an id insert and pg-boss", ours, of("pgBoss"), 8],
    ["The same with BullMQ", ours, of("bullmq"), 2.5],
    ["`node:http` that verifies and stores nothing", ours, of("nothing"), 0.5],
  ];
  printRatios("Acknowledgements a second, against", against(of("ours")));
  printRatios("A bare store, against", against(of("bare")));
  printRatios("If no core were ever idle under the inbox, against", against(of("ours", "neverIdle")));
}
