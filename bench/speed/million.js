import { writeHistory } from "./history.js";
import { interleave, printRatios } from "./rounds.js";
import { rateOf, topUpInbox } from "./runs.js";
import { newDatabase } from "./setup.js";

export async function million(cluster) {
  const database = await newDatabase(cluster);
  await topUpInbox(database, 0);
  await writeHistory(database, Number(process.env.EVENTS ?? 1_000_000));

  const rates = await interleave({
    usual: rateOf("inbox-transaction", await newDatabase(cluster)),
    million: rateOf("inbox-transaction", database),
  });
  printRatios("Runs a second, against our own rate", [
    ["With a million finished runs kept", rates.million, rates.usual, 0.85],
  ]);
}
