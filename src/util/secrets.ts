import { createHash, timingSafeEqual } from "node:crypto";

/** Values get pasted with spaces and line ends, and `docker --env-file` keeps their quotes. */
export function unwrap(value = ""): string {
  return value.replace(/^[\s"'“”‘’]+|(?<![\s"'“”‘’])[\s"'“”‘’]+$/g, "");
}

/** The secrets in a comma-separated list, or in several. */
export function splitSecrets(...lists: (string | undefined)[]): string[] {
  return lists
    .flatMap((list) => list?.split(",") ?? [])
    .map((secret) => unwrap(secret))
    .filter((secret) => secret !== "");
}

/** Takes the same time wherever the two differ. */
export function sameSecret(given: string, expected: string): boolean {
  const hash = (text: string): Buffer => createHash("sha256").update(text).digest();
  return timingSafeEqual(hash(given), hash(expected));
}
