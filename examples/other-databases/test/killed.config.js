// A worker that is killed the first time that each write is made: after its commit, and before the step's record.
import { appendFileSync, readFileSync } from "node:fs";
import { createInbox } from "stripe-inbox";
import { clients, logger } from "./clients.js";

const { name, address, options, journal } = JSON.parse(process.env.EXAMPLE);
const { createHandlers } = await import(`../${name}.js`);

function afterWrite(values) {
  const line = `${JSON.stringify(values)}\n`;
  const isFirst = !readFileSync(journal, "utf8").includes(line);
  appendFileSync(journal, line);
  if (isFirst) process.kill(process.pid, "SIGKILL");
}

export default createInbox({
  ...options,
  logger,
  retry: { delayMs: () => 0 },
  handlers: createHandlers(clients[name](address, afterWrite)),
});
