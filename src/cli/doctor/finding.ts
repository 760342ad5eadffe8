export interface Finding {
  check: string;
  /** Only a problem makes a command exit 1. */
  level: "ok" | "note" | "warning" | "problem";
  message: string;
  fix?: string;
}

export function finding(check: string, level: Finding["level"], message: string, fix?: string): Finding {
  return { check, level, message, ...(fix && { fix }) };
}

export function linesOfFindings(findings: Finding[]): string[] {
  return findings.flatMap(({ level, check, message, fix }) => [
    `${(level === "ok" || level === "note" ? level : level.toUpperCase()).padEnd(8)} ${check.padEnd(12)} ${message}`,
    ...(fix ? [`${"".padEnd(21)} Fix: ${fix}`] : []),
  ]);
}

/** A signature is refused once this machine is 300 s ahead, and a wrong clock also shifts what recovery looks at. */
export function checkClock(against: string, theirsMs: number): Finding {
  const skew = Math.round(Math.abs(Date.now() - theirsMs) / 1000);
  if (skew <= 10) return finding("clock", "ok", `It agrees with ${against}.`);
  return finding(
    "clock",
    skew > 60 ? "problem" : "warning",
    `It differs from ${against} by ${skew} s.`,
    "Turn on time synchronisation (NTP).",
  );
}
