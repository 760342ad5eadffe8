// npm run bench -- [purchases] [burst] [customers] [renewals] [serverless] [acks] [runs] [distant] [backlogs] [vacuum] [churn] [million] [calls] [sizes] [upgrade] [reconcile] [subscribers] [accounts] [footprint] [soak]
import { printMachine } from "../support/report.js";
import { main, postgres, staged } from "../support/stage.js";
import { accounts } from "./accounts.js";
import { acks } from "./acks.js";
import { calls } from "./calls.js";
import { footprint, soak } from "./footprint.js";
import { million } from "./million.js";
import { burst, customers, purchases } from "./customers.js";
import { serverless } from "./serverless.js";
import { backlogs, distant, runs } from "./runs.js";
import { reconcile } from "./reconcile.js";
import { renewals } from "./renewals.js";
import { sizes } from "./sizes.js";
import { subscribers } from "./subscribers.js";
import { upgrade } from "./upgrade.js";
import { churn, vacuum } from "./wear.js";

const PARTS = {
  purchases,
  burst,
  customers,
  renewals,
  serverless,
  acks,
  runs,
  distant,
  backlogs,
  vacuum,
  churn,
  million,
  calls,
  sizes,
  upgrade,
  reconcile,
  subscribers,
  accounts,
  footprint,
  soak,
};
const chosen = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(PARTS);

await main(async () => {
  if (!chosen.every((name) => name in PARTS)) throw new Error(`Choose from: ${Object.keys(PARTS).join(", ")}.`);
  printMachine();
  const settings = { shared_preload_libraries: "pg_stat_statements", "pg_stat_statements.track": "none" };
  for (const name of chosen) await staged(async () => PARTS[name](await postgres(settings)));
});
