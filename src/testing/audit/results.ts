/** What one check found. */
export interface Result {
  check: string;
  title: string;
  /** `unchecked`: it could not be made, which is not a pass. */
  outcome: "passed" | "finding" | "unchecked";
  /** For one that is unchecked. */
  why?: string;
  /** These four are for a finding. */
  sent?: string;
  answer?: string;
  cost?: string;
  fix?: string;
}

/** What a check says of itself. */
export interface About {
  check: string;
  title: string;
  /** What the fault would cost in production. */
  cost: string;
  /** For any language, with or without the inbox. */
  fix: string;
}

export function passed({ check, title }: About): Result {
  return { check, title, outcome: "passed" };
}

export function unchecked({ check, title }: Pick<About, "check" | "title">, why: string): Result {
  return { check, title, outcome: "unchecked", why };
}

export function found({ check, title, cost, fix }: About, sent: string, answer: string): Result {
  return { check, title, outcome: "finding", sent, answer, cost, fix };
}
