import { InvalidArgumentError, Option } from "@commander-js/extra-typings";
import type { Services } from "../app/services.js";
import { parseKind, type Kind } from "../stripe/kinds.js";
import type { ScenarioValues } from "../testing/fake/values.js";
import { usageError } from "./exit.js";

const UNIT_MS: Record<string, number> = { s: 1000, m: 60_000, h: 3600_000, d: 86_400_000, w: 604_800_000 };

/** A span back from now (`90m`, `3 days`), an ISO date or time, or Unix seconds. A time with no offset is UTC. */
export function parseTime(value: string): Date {
  const text = value.trim();
  const [, amount, unit = ""] =
    /^(\d+(?:\.\d+)?) ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?)(?: ago)?$/.exec(
      text,
    ) ?? [];
  const [, day, time = "00:00", offset = "Z"] =
    /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(Z|[+-]\d\d:?\d\d)?)?$/i.exec(text) ?? [];
  let ms = /^\d{10}$/.test(text) ? Number(text) * 1000 : NaN;
  if (amount) ms = Date.now() - Number(amount) * (UNIT_MS[unit.charAt(0)] ?? NaN);
  // The comparison refuses 30 February, which Date would read as a day in March.
  if (day && new Date(day).toJSON()?.startsWith(day)) ms = Date.parse(`${day}T${time}${offset}`);
  if (Number.isNaN(new Date(ms).getTime())) {
    throw new InvalidArgumentError(
      "Expected a span such as 90m, 12h or 3d, or a time such as 2026-01-31 or 2026-01-31T14:00 (UTC).",
    );
  }
  return new Date(ms);
}

export function parseCount(value: string): number {
  if (!/^[1-9]\d{0,8}$/.test(value)) throw new InvalidArgumentError("Expected a positive whole number.");
  return Number(value);
}

export const modeOption = () =>
  new Option("--mode <mode>", "needed with two inboxes, or with no config file and no API key").choices([
    "live",
    "test",
  ] as const);

export const jsonOption = () => new Option("--json", "print JSON");

/** The kinds named, or else all that the inbox keeps a copy of. */
export function chooseKinds({ registry }: Services, named: string[], more: Kind[] = []): Kind[] {
  const known = new Set([...registry.mirrored, ...more]);
  const kinds = named.length > 0 ? named.map(parseKind) : [...known];
  const stray = kinds.find((kind) => !known.has(kind));
  if (stray || kinds.length === 0) {
    throw usageError(
      `The inbox keeps no copy of ${stray ?? "anything"}, so events would not keep one current. Use the mirror option.`,
    );
  }
  return kinds;
}

export const USUAL_SCENARIOS = ["checkout-card", "subscription-lifecycle", "refund-and-dispute"];

/** For the commands that play a scenario. */
export function valueOptions() {
  const addPair = (text: string, pairs: Record<string, string> | undefined): Record<string, string> => {
    const [key, value] = text.split(/=(.*)/s);
    if (!key || value === undefined) throw new InvalidArgumentError("Expected key=value.");
    return { ...pairs, [key]: value };
  };
  return [
    new Option("--price <id>", "the id of your price"),
    new Option("--quantity <number>", "how many are bought").argParser(parseCount),
    new Option("--reference <id>", 'the client_reference_id (default: "user_1")'),
    new Option("--customer <id>", "the id of the customer"),
    new Option("--metadata <key=value>", "metadata; it can be given several times").argParser(addPair),
    new Option("--trial <days>", "a subscription begins with a free trial").argParser(parseCount),
  ];
}

export function valuesIn(options: object): ScenarioValues {
  const names = valueOptions().map((option) => option.attributeName());
  return Object.fromEntries(Object.entries(options).filter(([name]) => names.includes(name)));
}

export function parsePort(value: string): number {
  if (!/^\d+$/.test(value) || Number(value) > 65535)
    throw new InvalidArgumentError("Expected a number from 0 to 65535.");
  return Number(value);
}
