import { plural, printable } from "../../util/text.js";
import type { Finding, Result } from "./results.js";

const SEVERITY_LABELS = { high: "LOSES MONEY", medium: "RISK", low: "MINOR" };

function labelOf(result: Result): string {
  if (result.outcome === "finding") return SEVERITY_LABELS[result.severity];
  return result.outcome === "passed" ? "ok" : "not checked";
}

function findingsIn(results: Result[]): Finding[] {
  return results.filter((result) => result.outcome === "finding");
}

function summaryOf(results: Result[]): string {
  const count = (outcome: Result["outcome"]): number => results.filter((result) => result.outcome === outcome).length;
  const high = findingsIn(results).filter(({ severity }) => severity === "high").length;
  const losing = high > 0 ? ` (${plural(high, "loses", "lose")} money)` : "";
  const findings = plural(count("finding"), "finding");
  return `${findings}${losing}, ${count("passed")} passed, ${count("unchecked")} not checked.`;
}

export function plainReport(endpoint: string, results: Result[]): string[] {
  const indent = " ".repeat(13);
  const part = (label: string, text: string): string[] =>
    text.split("\n").map((line, index) => `${indent}${(index === 0 ? label : "").padEnd(11)}${line}`);
  const detailsOf = (result: Result): string[] => {
    if (result.outcome !== "finding") return result.outcome === "unchecked" ? [indent + result.why] : [];
    const { sent, answer, cost, fix } = result;
    return [part("Sent:", sent), part("Came back:", answer), part("The cost:", cost), part("The fix:", fix), ""].flat();
  };
  const lines = results.flatMap((result) => [
    `${labelOf(result).padEnd(13)}${result.outcome === "finding" ? "Failed check: " : ""}${result.title}`,
    ...detailsOf(result),
  ]);
  return [`Audit of ${endpoint}`, "", ...lines, "", summaryOf(results)];
}

/** What the endpoint has said stands only in indented code blocks, or has its marks escaped. */
export function markdownReport(endpoint: string, results: Result[]): string {
  const escaped = (text: string): string => printable(text).replace(/[\\`*_[\]<>|!&]/g, "\\$&");
  const block = (text: string): string =>
    text
      .split("\n")
      .map((line) => `    ${printable(line)}`)
      .join("\n");
  const rows = results.map(
    (result) => `| ${result.title} | ${labelOf(result)}${"why" in result ? `. ${escaped(result.why)}` : ""} |`,
  );
  const findings = findingsIn(results).flatMap((finding) => [
    `## Failed check: ${finding.title}`,
    `**Severity:** ${labelOf(finding).toLowerCase()}.`,
    `**Sent:** ${escaped(finding.sent)}.`,
    "**Came back:**",
    block(finding.answer),
    `**The cost in production:** ${finding.cost}`,
    `**The fix:** ${escaped(finding.fix)}`,
  ]);
  const table = ["| Check | Result |", "| --- | --- |", ...rows].join("\n");
  return `${[`# Audit of ${escaped(endpoint)}`, summaryOf(results), table, ...findings].join("\n\n")}\n`;
}
