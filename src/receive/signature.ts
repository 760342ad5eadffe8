import { createHash } from "node:crypto";
import Stripe from "stripe";
import { sdkSignature } from "../stripe/versions.js";

const TOLERANCE_SECONDS = 300;
const MAX_INDENTED_LENGTH = 4e6;

interface Rejection {
  reason: "signature_missing" | "signature_malformed" | "signature_stale" | "signature_mismatch";
  /** The likely cause, for the log. Working it out can take several hashes, so it is done only on demand. */
  explain(): Promise<string>;
}

/** Null when one of the secrets signed this body within the last five minutes. It throws if the runtime cannot tell. */
export async function checkSignature(
  body: string,
  header: string | undefined,
  secrets: string[],
): Promise<Rejection | null> {
  if (!header) {
    return rejection(
      "signature_missing",
      "It has no Stripe-Signature header: it is not from Stripe, or a proxy removed the header.",
    );
  }
  const signedAt = Number(item(header, "t")?.match(/^\d{1,12}$/)?.[0]);
  if (Number.isNaN(signedAt) || !item(header, "v1")) {
    return rejection(
      "signature_malformed",
      "Its Stripe-Signature header is malformed: it lacks a timestamp or a v1 signature.",
    );
  }

  // The SDK gets only what can be a signature. Whatever else it then throws is the runtime's fault, and not the
  // sender's.
  const signatures = [`t=${signedAt}`, ...header.split(",").filter((part) => /^v1=[0-9a-f]{64}$/.test(part))].join(",");
  const signedByAny = async (text: string): Promise<boolean> => {
    for (const secret of secrets) if (await verifies(text, signatures, secret)) return true;
    return false;
  };
  const skew = Math.floor(Date.now() / 1000) - signedAt;
  if (await signedByAny(body)) {
    if (skew <= TOLERANCE_SECONDS) return null;
    return rejection(
      "signature_stale",
      `Its timestamp is stale: ${skew} s behind this machine's clock, where ${TOLERANCE_SECONDS} s are allowed. ` +
        `The clock is wrong, or the request was replayed.`,
    );
  }

  return {
    reason: "signature_mismatch",
    async explain() {
      let altered = contradictsChecksum(body, header);
      for (const original of likelyOriginals(body)) altered ||= await signedByAny(original);
      return altered
        ? "Its body was altered on the way. Pass the inbox the raw bytes, and check for a proxy that rewrites JSON."
        : "The likely cause is a wrong secret: each endpoint, each mode and `stripe listen` has its own. " +
            "Check STRIPE_WEBHOOK_SECRET.";
    },
  };
}

/** At any age. The SDK's refusal is dropped unread: its message can reveal part of the secret. */
async function verifies(body: string, header: string, secret: string): Promise<boolean> {
  try {
    return (await sdkSignature?.verifyHeaderAsync(body, header, secret, Infinity)) === true;
  } catch (error) {
    if (error instanceof Stripe.errors.StripeSignatureVerificationError) return false;
    throw error;
  }
}

/** Stripe may add the end of the body's SHA-256 to the header. It is unsigned, so it is good only as a hint. */
function contradictsChecksum(body: string, header: string): boolean {
  const checksum = item(header, "payload");
  return checksum !== undefined && !createHash("sha256").update(body).digest("hex").endsWith(checksum);
}

/** The body as it may have been before something parsed it, trimmed it or changed its line ends. */
function likelyOriginals(body: string): string[] {
  // Anyone can send this body, and indenting a deeply nested one takes its length times its depth.
  if (body.length * body.split(/[[{]/, 1000).length > MAX_INDENTED_LENGTH) return [];
  try {
    const parsed: unknown = JSON.parse(body);
    return [
      JSON.stringify(parsed, null, 2),
      JSON.stringify(parsed),
      body.trim(),
      `${body}\n`,
      body.replaceAll("\r\n", "\n"),
    ];
  } catch {
    return [];
  }
}

function item(header: string, key: string): string | undefined {
  return header
    .split(",")
    .findLast((part) => part.trimStart().startsWith(`${key}=`))
    ?.split("=")[1];
}

function rejection(reason: Rejection["reason"], cause: string): Rejection {
  return { reason, explain: async () => cause };
}
