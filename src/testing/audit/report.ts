import { plural, printable } from "../../util/text.js";
import type { Result } from "./results.js";

const LABELS = { passed: "ok", finding: "FINDING", unchecked: "not checked" };

function summaryOf(results: Result[]): string {
  const count = (outcome: Result["outcome"]): number => results.filter((result) => result.outcome === outcome).length;
  return `${plural(count("finding"), "finding")}, ${count("passed")} passed, ${count("unchecked")} not checked.`;
}

export function plainReport(endpoint: string, results: Result[]): string[] {
  const indent = " ".repeat(13);
  const part = (label: string, text: string | undefined): string[] =>
    text?.split("\n").map((line, index) => `${indent}${(index === 0 ? label : "").padEnd(11)}${line}`) ?? [];
  const lines = results.flatMap(({ outcome, title, why, sent, answer, cost, fix }) => [
    `${LABELS[outcome].padEnd(13)}${title}`,
    ...(why ? [indent + why] : []),
    ...part("Sent:", sent),
    ...part("Came back:", answer),
    ...part("The cost:", cost),
    ...part("The fix:", fix),
  ]);
  return [`Audit of ${endpoint}`, "", ...lines, "", summaryOf(results)];
}

/** What the endpoint has said stands only in indented code blocks, or has its marks escaped. */
export function markdownReport(endpoint: string, results: Result[]): string {
  const escaped = (text = ""): string => printable(text).replace(/[\\`*_[\]<>|!&]/g, "\\$&");
  const block = (text = ""): string =>
    text
      .split("\n")
      .map((line) => `    ${printable(line)}`)
      .join("\n");
  const rows = results.map(
    ({ title, outcome, why }) =>
      `| ${title} | ` +
      `${outcome === "finding" ? "**Finding**" : outcome === "passed" ? "Passed" : `Not checked. ${escaped(why)}`} |`,
  );
  const findings = results
    .filter(({ outcome }) => outcome === "finding")
    .flatMap(({ title, sent, answer, cost, fix }) => [
      `## Failed check: ${title}`,
      `**Sent:** ${escaped(sent)}.`,
      "**Came back:**",
      block(answer),
      `**The cost in production:** ${cost}`,
      `**The fix:** ${escaped(fix)}`,
    ]);
  const table = ["| Check | Result |", "| --- | --- |", ...rows].join("\n");
  return `${[`# Audit of ${escaped(endpoint)}`, summaryOf(results), table, ...findings].join("\n\n")}\n`;
}
