import { plural } from "./text.js";

/** "3 minutes ago", or "in 2 hours". */
export function relativeTime(time: Date): string {
  const seconds = Math.round((Date.now() - time.getTime()) / 1000);
  if (seconds >= 0 && seconds < 5) return "just now";
  const units = [
    ["day", 86_400],
    ["hour", 3600],
    ["minute", 60],
  ] as const;
  const [unit, length] = units.find(([, size]) => Math.abs(seconds) >= size) ?? ["second", 1];
  const span = plural(Math.floor(Math.abs(seconds) / length), unit);
  return seconds < 0 ? `in ${span}` : `${span} ago`;
}

/** Of Unix seconds, the day in UTC. */
export function dayOf(seconds: unknown): string | null {
  return (typeof seconds === "number" && new Date(seconds * 1000).toJSON()?.slice(0, 10)) || null;
}

export function utc(time: Date): string {
  return `${time.toISOString().slice(0, 19).replace("T", " ")} UTC`;
}
