import { cpus, totalmem } from "node:os";

export function printMachine() {
  const memory = Math.round(totalmem() / 2 ** 30);
  console.log(`${cpus().length} cores (${process.arch}), ${memory} GB, Node ${process.versions.node}\n`);
}

export function printTable(header, rows) {
  const cells = [header, ...rows].map((row) => row.map((cell) => (typeof cell === "number" ? round(cell) : cell)));
  const widths = header.map((_, column) => Math.max(...cells.map((row) => row[column].length)));
  cells.splice(
    1,
    0,
    widths.map((width) => "-".repeat(width)),
  );
  for (const row of cells) console.log(`| ${row.map((cell, column) => cell.padEnd(widths[column])).join(" | ")} |`);
  console.log();
}

export function round(value) {
  return value.toLocaleString("en-US", { maximumFractionDigits: value < 100 ? 1 : 0 });
}

export function percentile(values, share) {
  return values.toSorted((a, b) => a - b)[Math.floor(share * (values.length - 1))];
}

export const median = (values) => percentile(values, 0.5);
