/** The worst first. `high` loses money, `medium` can, and `low` only makes noise. */
export const SEVERITIES = ["high", "medium", "low"] as const;

/** What a check says of itself. */
export interface About {
  check: string;
  title: string;
  severity: (typeof SEVERITIES)[number];
  /** What the fault would cost in production. */
  cost: string;
  /** For any language, with or without the inbox. */
  fix: string;
}

type Named = Pick<About, "check" | "title">;
export type Finding = About & { outcome: "finding"; sent: string; answer: string };

/** What one check found. `unchecked`: it could not be made, which is not a pass. */
export type Result = Finding | (Named & ({ outcome: "passed" } | { outcome: "unchecked"; why: string }));

export function passed({ check, title }: Named): Result {
  return { check, title, outcome: "passed" };
}

export function unchecked({ check, title }: Named, why: string): Result {
  return { check, title, outcome: "unchecked", why };
}

export function found({ check, title, severity, cost, fix }: About, sent: string, answer: string): Result {
  return { check, title, outcome: "finding", severity, sent, answer, cost, fix };
}

export function worstFirst(results: Result[]): Result[] {
  const order = [...SEVERITIES, "unchecked", "passed"];
  const rank = (result: Result): number =>
    order.indexOf(result.outcome === "finding" ? result.severity : result.outcome);
  return results.toSorted((a, b) => rank(a) - rank(b));
}
