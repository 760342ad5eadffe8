import { at, isObject } from "../util/json.js";
import { maskSecrets } from "../util/text.js";

/** Whoever has one of these can act on a payment, or see it. */
const SECRET_FIELD = /secret$|password|(^|_)(api_key|token)$|^(hosted_\w+_url|invoice_pdf|pdf|receipt_url)$/i;
const SECRET_LINK = /https:\/\/(checkout|buy|invoice|pay|billing|hooks|payments|verify|connect)\.stripe\.com\/\S+/g;
const SECRET_PARAMETER = /(?<=[?&][\w-]*(token|secret|key|code|signature|auth)=)[^&#\s]+/gi;
/** Also as it is written in a URL. Without a bound, a long word would be read again from each of its letters. */
const EMAIL = /[\p{L}\p{N}._%+'-]{1,128}(@|%40)[\p{L}\p{N}-]+(\.[\p{L}\p{N}-]+)+/gu;

const OF_A_PERSON =
  "first|last|full|given|family|maiden|customer|user|buyer|payer|sender|holder|cardholder|account_holder|" +
  "individual|business|company|verified|recipient|shipping|billing|contact|display";

/** By the name of a field, what replaces its text. The same text always gets the same number. */
const PERSONAL: [field: RegExp, replacement: (n: number) => string][] = [
  [new RegExp(`^((${OF_A_PERSON})[_ -]?)?name(_kana|_kanji)?$|^recipient$`, "i"), (n) => `Person ${n}`],
  [/^line[12]$|address(_line[12])?$|^street/i, (n) => `${n} Example Street`],
  [/(^|_)(city|town|state)$/i, (n) => `Town ${n}`],
  [/(^|_)(postal_code|postcode|zip)$/i, (n) => String(n).padStart(5, "0")],
  [/phone|mobile$/i, (n) => `+1555${String(n).padStart(7, "0")}`],
  [/(^|_)ip(_address)?$/i, (n) => `192.0.2.${n % 256}`],
  [
    /last4$|^(fingerprint|tax_id|iban|routing_number|sort_code|tracking_number|cashtag|user_agent)$/i,
    (n) => String(n).padStart(4, "0"),
  ],
];

/** In these, a `name` is a thing's. */
const CATALOGUE = new Set(["product", "price", "plan", "coupon", "shipping_rate", "tax_rate", "entitlements.feature"]);
/** What a customer has typed, or is known by, is under `value` in these. */
const TYPED_IN = /(^|\.)(custom_fields|(customer_)?tax_ids)\.(?!.*dropdown)/;

/** The evidence in a dispute is free text about the customer. */
const EVIDENCE = /(^|\.)evidence\.$/;

type Rewrite = (text: string, field: string, path: string, parent: unknown) => string;

export function withoutSecrets(value: unknown): unknown {
  return mapTexts(value, (text, field) =>
    SECRET_FIELD.test(field) ? "***" : maskSecrets(text).replace(SECRET_LINK, "***").replace(SECRET_PARAMETER, "***"),
  );
}

/**
 * Returns the function that replaces names, emails and addresses in any of these values: in their own fields, and then
 * wherever else they are quoted.
 */
export function peopleRemover(values: Iterable<unknown>): (value: unknown) => unknown {
  const replacements = new Map<string, string>();
  const replace = (text: string, make: (n: number) => string): string => {
    const known = replacements.get(text.toLowerCase()) ?? make(replacements.size + 1);
    replacements.set(text.toLowerCase(), known);
    return known;
  };
  const inField: Rewrite = (text, field, path, parent) => {
    const plain = text.replace(EMAIL, (email) => replace(email.replace("%40", "@"), (n) => `person${n}@example.com`));
    if (plain !== text || text === "" || CATALOGUE.has(String(at(parent, "object")))) return plain;
    const isTyped = field === "value" ? TYPED_IN.test(path) || at(parent, "object") === "tax_id" : EVIDENCE.test(path);
    const make = isTyped ? (n: number) => `Text ${n}` : PERSONAL.find(([pattern]) => pattern.test(field))?.[1];
    return make ? replace(text, make) : text;
  };
  const inFields = (value: unknown): unknown =>
    mapTexts(
      JSON.parse(JSON.stringify(value), (field, part: unknown) => (field === "dob" ? null : part)),
      inField,
    );
  for (const value of values) inFields(value);

  // Short texts, such as a state's code, would match inside other words.
  const quoted = [...replacements.keys()].filter((text) => text.length > 4).sort((a, b) => b.length - a.length);
  if (quoted.length === 0) return inFields;
  const escaped = quoted.map((text) => text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
  const anyOfThem = new RegExp(`(?<![\\p{L}\\p{N}_])(${escaped.join("|")})(?![\\p{L}\\p{N}_])`, "giu");
  return (value) =>
    mapTexts(inFields(value), (text, field, path) =>
      /description|metadata|footer|memo|message|comment|evidence|_url|descriptor|text/.test(`${path}${field}`)
        ? text.replace(anyOfThem, (found) => replacements.get(found.toLowerCase()) ?? "***")
        : text,
    );
}

function mapTexts(value: unknown, rewrite: Rewrite, field = "", path = "", parent?: unknown): unknown {
  if (typeof value === "string") return rewrite(value, field, path, parent);
  if (Array.isArray(value)) return value.map((item) => mapTexts(item, rewrite, field, path, parent));
  if (!isObject(value)) return value;
  return Object.fromEntries(
    Object.entries(value).map(([key, part]) => [key, mapTexts(part, rewrite, key, `${path}${field}.`, value)]),
  );
}
