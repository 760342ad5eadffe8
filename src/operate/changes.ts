import { isDeepStrictEqual } from "node:util";
import { currencyOf, formatAmount } from "../stripe/money.js";
import { at, isObject } from "../util/json.js";
import { utc } from "../util/time.js";

const MONEY = /(^|_)(amount|total|subtotal|tax|balance|fee|net)(_|$)/;
const NOT_MONEY = /percent|count$|_rate$|quantity/;
/** From 2001 to 2096. No other number of Stripe's but an amount is this large. */
const isTime = (value: number): boolean => value >= 1e9 && value < 4e9;
const MAX_CHANGES = 200;
const MAX_LENGTH = 160;

export interface Change {
  field: string;
  before: string;
  after: string;
}

/** What an event says has changed, down to single values. */
export function changesOf(event: unknown): Change[] {
  const before = at(event, "data", "previous_attributes");
  return isObject(before)
    ? compare([], before, at(event, "data", "object") ?? {}, { partial: true }).slice(0, MAX_CHANGES)
    : [];
}

/** `partial`: `before` has only the fields that changed. Stripe gives a changed list whole. */
function compare(
  path: string[],
  before: unknown,
  after: unknown,
  how: { partial: boolean; currency?: string },
): Change[] {
  if (isDeepStrictEqual(before ?? null, after ?? null)) return [];
  const currency =
    currencyOf(after) ?? currencyOf(before) ?? (path.at(-2) === "currency_options" ? path.at(-1) : how.currency);
  if (!hasParts(before) && !hasParts(after))
    return [{ field: path.join("."), ...inWords(path, before, after, currency) }];
  if ([before, after].some((value) => value !== null && value !== undefined && !hasParts(value)))
    return [
      { field: path.join("."), ...inWords(path, at(before, "id") ?? before, at(after, "id") ?? after, currency) },
    ];

  const partial = how.partial && isObject(before);
  const [was, is] = [Object(before), Object(after)];
  const keys = new Set([...Object.keys(was), ...(partial ? [] : Object.keys(is))]);
  return [...keys].flatMap((key) => compare([...path, key], was[key], is[key], { partial, currency }));
}

function hasParts(value: unknown): boolean {
  return typeof value === "object" && value !== null;
}

function inWords(path: string[], before: unknown, after: unknown, currency: string | undefined): Omit<Change, "field"> {
  const field = path.at(-1) ?? "";
  const [was = "", is = ""] = [before, after].map((value) => {
    const amount =
      field.endsWith("amount_decimal") && typeof value === "string" && /^\d+$/.test(value) ? Number(value) : value;
    if (typeof amount === "number" && currency && MONEY.test(field) && !NOT_MONEY.test(field))
      return formatAmount(amount, currency);
    return typeof value === "number" && isTime(value) ? utc(new Date(value * 1000)) : JSON.stringify(value ?? null);
  });
  // Of two long texts, the part where they begin to differ.
  let same = 0;
  while (same < was.length && was[same] === is[same]) same++;
  const start = Math.max(was.length, is.length) > MAX_LENGTH ? Math.max(0, same - MAX_LENGTH / 4) : 0;
  const part = (text: string): string =>
    `${start > 0 ? "…" : ""}${text.slice(start, start + MAX_LENGTH)}${text.length > start + MAX_LENGTH ? "…" : ""}`;
  return { before: part(was), after: part(is) };
}
