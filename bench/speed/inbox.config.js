import { setTimeout as sleep } from "node:timers/promises";
import { createInbox, on } from "../../dist/index.js";

const { WORKER, HANDLER_MS, PRINT_STARTS } = process.env;

export default createInbox({
  mode: "test",
  worker: WORKER !== "false",
  handlers: {
    paid: on("invoice.*", async ({ event }) => {
      if (PRINT_STARTS) console.log(event.id, performance.timeOrigin + performance.now());
      if (HANDLER_MS) await sleep(Number(HANDLER_MS));
    }),
  },
});
