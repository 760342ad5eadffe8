import { at, type JsonObject } from "../../util/json.js";
import type { About } from "./results.js";
import type { Exchange, Target } from "./target.js";

export const OTHER_SECRET = "whsec_not_the_secret_of_this_endpoint";

export interface Bench {
  target: Target;
  /** The types that the endpoint has accepted. */
  types: string[];
  /** A new event about a new object, by default of the first of those types. */
  newEvent: (type?: string) => Promise<JsonObject>;
}

/** A check that sends a few requests, which must all get the wanted kind of answer. */
export interface Probe extends About {
  wanted: "accepted" | "refused" | "no error";
  /** It sends a live event, and so only to this machine. */
  live?: boolean;
  send(bench: Bench): Promise<Exchange[]>;
}

/** As Stripe writes an event. */
export function textOf(event: JsonObject): string {
  return JSON.stringify(event, null, 2);
}

function withFields(event: JsonObject, fields: JsonObject): JsonObject {
  return { ...event, data: { ...Object(event.data), object: { ...Object(at(event, "data", "object")), ...fields } } };
}

/** How a request differs from a good one. */
interface Variant {
  sent: string;
  write?: (event: JsonObject) => string;
  sign?: (target: Target, body: string) => string | null;
}

function sends(...variants: Variant[]): Probe["send"] {
  return async ({ target, newEvent }) => {
    const exchanges: Exchange[] = [];
    for (const { sent, write = textOf, sign } of variants) {
      const body = write(await newEvent());
      exchanges.push(await target.post(sent, body, sign?.(target, body)));
    }
    return exchanges;
  };
}

const UNSIGNED: Variant = { sent: "An event with no Stripe-Signature header", sign: () => null };
const FORGED: Variant = {
  sent: "An event signed with another secret",
  sign: (target, body) => target.sign(body, { secrets: [OTHER_SECRET] }),
};
const STALE: Variant = {
  sent: "An event signed 15 minutes ago",
  sign: (target, body) => target.sign(body, { ageSeconds: 900 }),
};

const NAME = "Zoë Ñandú 山田 🧾";
const VERIFY =
  "Before anything else, pass the raw body, " +
  "the Stripe-Signature header and the secret to your SDK's constructEvent, and answer 400 if it throws.";
export const FORGERY = "Anyone who knows the URL can make up a payment, and get your product for nothing.";
const DROPPED = "Stripe tries for three days and then gives up, so that customer has paid and gets nothing.";

export const PROBES: Probe[] = [
  {
    check: "missing-signature",
    title: "Refuses an event with no signature",
    severity: "high",
    cost: FORGERY,
    fix: `${VERIFY} Do not skip the check when the header is missing.`,
    wanted: "refused",
    send: sends(UNSIGNED),
  },
  {
    check: "wrong-signature",
    title: "Refuses a wrong signature",
    severity: "high",
    cost: FORGERY,
    fix: `${VERIFY} Do not catch its error and go on.`,
    wanted: "refused",
    send: sends(FORGED),
  },
  {
    check: "stale-signature",
    title: "Refuses an old signature",
    severity: "medium",
    cost: "Whoever finds one of Stripe's requests in a log or a proxy can send it again, at any time.",
    fix:
      "Refuse a signature whose timestamp is more than five minutes old. " +
      "Stripe's SDKs do, unless their tolerance is 0 or raised.",
    wanted: "refused",
    send: sends(STALE),
  },
  {
    check: "altered-body",
    title: "Refuses a body that was changed after signing",
    severity: "high",
    cost: "Whoever has seen one real request can change its customer or amount, and send it again.",
    fix: `${VERIFY} Act only on the event that it returns.`,
    wanted: "refused",
    async send({ target, newEvent }) {
      const original = textOf(await newEvent());
      const signature = target.sign(original);
      await target.post("A good event", original, signature);
      return [
        await target.post(
          "Another event, under the signature of the one before it",
          textOf(await newEvent()),
          signature,
        ),
      ];
    },
  },
  {
    check: "signature-error",
    title: "Does not answer 5xx to a bad signature",
    severity: "low",
    cost: "Any stranger can fill your error log and set off your alerts, and a wrong secret looks like an outage.",
    fix: "Catch the error of the signature check, also for a missing header, and answer 400 with a fixed text.",
    wanted: "no error",
    send: sends(FORGED, UNSIGNED, STALE),
  },
  {
    check: "accents",
    title: "Accepts accents and emoji",
    severity: "high",
    cost: `Every event that has such a name or text in it fails. ${DROPPED}`,
    fix:
      "Verify the body's bytes, or read them as UTF-8. " +
      "Make sure that your database's columns take four-byte characters (utf8mb4 in MySQL).",
    wanted: "accepted",
    send: sends({
      sent: `A good event with the text "${NAME}"`,
      write: (event) => textOf(withFields(event, { description: NAME, customer_name: NAME })),
    }),
  },
  {
    check: "indentation",
    title: "Accepts other indentation",
    severity: "medium",
    cost:
      "The body is probably parsed and written out again before it is verified. " +
      `That works only while your JSON library writes what Stripe's does. ${DROPPED}`,
    fix:
      "Verify the raw body, before any JSON parser: " +
      "express.raw(), await request.text(), request.body.read or request.body in your framework.",
    wanted: "accepted",
    send: sends(
      { sent: "A good event on one line", write: (event) => JSON.stringify(event) },
      { sent: "A good event indented with tabs", write: (event) => JSON.stringify(event, null, "\t") },
    ),
  },
  {
    check: "large-body",
    title: "Accepts an event of 300 KB",
    severity: "medium",
    cost: `Invoices with many lines and much metadata fail, and those belong to your largest customers. ${DROPPED}`,
    fix:
      "Raise the limit on this route to 1 MB or more, in the framework and in any proxy. " +
      'In Express: express.raw({ type: "application/json", limit: "1mb" }).',
    wanted: "accepted",
    send: sends({
      sent: "A good event of 300 KB",
      write: (event) => textOf(withFields(event, { padding: Array(600).fill("x".repeat(490)) })),
    }),
  },
  {
    check: "two-signatures",
    title: "Accepts two signatures, as when a secret is rolled",
    severity: "medium",
    cost: "While a rolled secret is still valid, for up to a day, every event can fail.",
    fix: "Compare with every v1 item of the header, and accept the event if one matches. Stripe's SDKs do.",
    wanted: "accepted",
    send: sends(
      {
        sent: "A good event with two signatures, the right one first",
        sign: (target, body) => target.sign(body, { secrets: [target.secret, OTHER_SECRET] }),
      },
      {
        sent: "A good event with two signatures, the right one last",
        sign: (target, body) => target.sign(body, { secrets: [OTHER_SECRET, target.secret] }),
      },
    ),
  },
  {
    check: "duplicate",
    title: "Answers 2xx to an event that comes again",
    severity: "low",
    cost:
      "Stripe goes on sending it for three days. " +
      "Real failures get lost among these, and Stripe can disable the endpoint.",
    fix:
      "Store each event's id under a unique index, in the same transaction as its effects. " +
      "Answer 200 when the id is already there.",
    wanted: "accepted",
    async send({ target, types, newEvent }) {
      const sendTwice = async (type: string): Promise<Exchange> => {
        const body = textOf(await newEvent(type));
        await target.post(`A good ${type}`, body);
        return target.post(`The same ${type} a second time`, body);
      };
      const exchanges: Exchange[] = [];
      for (const type of types) exchanges.push(await sendTwice(type));
      return exchanges;
    },
  },
  {
    check: "unknown-type",
    title: "Answers 2xx to a type that it does not know",
    severity: "low",
    cost: "Once the endpoint is subscribed to another type, those events fail for days, and Stripe can disable it.",
    fix: "Answer 200 to any verified event that you have no code for.",
    wanted: "accepted",
    send: sends({
      sent: "A good event of the type future_product.created",
      write: (event) => textOf({ ...event, type: "future_product.created" }),
    }),
  },
  {
    check: "other-mode",
    title: "Refuses an event of the other mode",
    severity: "medium",
    cost:
      "With one secret in the wrong place, test payments unlock real products, or real ones go to a test database. " +
      "If your code does ignore such an event, nobody finds out.",
    fix:
      "Compare event.livemode with the mode of your API key, and answer 400 if they differ. " +
      "Only a live Connect endpoint should answer 200 to test events, and ignore them.",
    wanted: "refused",
    live: true,
    send: sends({
      sent: "A signed live event, to this test endpoint",
      write: (event) => textOf({ ...withFields(event, { livemode: true }), livemode: true }),
    }),
  },
];

/** Newer Stripe SDKs answer a header like this with an error that describes the real secret. */
export async function askForSecret({ target, newEvent }: Bench): Promise<{ plain: Exchange; asked: Exchange }> {
  const body = textOf(await newEvent());
  const forged = target.sign(body, { secrets: [OTHER_SECRET] });
  const guess = `whsec_${"*".repeat(28)}${target.secret.endsWith("0000") ? "1111" : "0000"}`;
  return {
    plain: await target.post("An event signed with another secret", body, forged),
    asked: await target.post(
      "An event signed with another secret, whose header names that secret",
      body,
      `${forged},secret=${guess}`,
    ),
  };
}
