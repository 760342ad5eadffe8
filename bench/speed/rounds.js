import { median, printTable, round } from "../support/report.js";

const ROUNDS = Number(process.env.ROUNDS ?? 5);

/** Takes each measurement once in every round, so that a slow minute hits all alike. Resolves to the samples, by name. */
export async function interleave(measurements) {
  const samples = Object.fromEntries(Object.keys(measurements).map((name) => [name, []]));
  for (let n = 0; n < ROUNDS; n++) {
    for (const [name, measure] of Object.entries(measurements)) samples[name].push(await measure());
  }
  return samples;
}

/** Each row is a label, two lists of samples, and the ratio of their medians that we aim for. */
export function printRatios(title, rows) {
  const spread = (values) => `${round(median(values))} (${round(Math.min(...values))}–${round(Math.max(...values))})`;
  printTable(
    [title, "Ours", "Theirs", "Ratio", "Target"],
    rows.map(([label, ours, theirs, target]) => [
      label,
      spread(ours),
      spread(theirs),
      `${(median(ours) / median(theirs)).toFixed(2)}x`,
      target ? `${target}x` : "-",
    ]),
  );
}
