import Stripe from "stripe";

/** Versions that share a release name are compatible: `2026-12-16.endive` is `endive`. Older ones have only a date. */
export function releaseOf(apiVersion: string): string {
  return apiVersion.split(".")[1] ?? apiVersion;
}

/** The API version that the installed SDK reads in, and that its types describe. Before 18, only a client knows it. */
export const SDK_VERSION: string = Stripe.API_VERSION ?? new Stripe("sk_test_unused").getApiField("version");
export const SDK_RELEASE = releaseOf(SDK_VERSION);
export const SDK_MAJOR = Number.parseInt(Stripe.PACKAGE_VERSION);

/**
 * What only the inbox reads, and older API versions lack, with the version to ask in. No handler sees these answers.
 */
const FIRST_VERSIONS = {
  "/v1/invoice_payments": "2025-03-31.basil",
  "/v2/core/event": "2026-09-30.endive",
};

/** The version to use for this path: the given one, unless it is too old for it. */
export function versionFor(path: string, given: string): string {
  const [, first = given] = Object.entries(FIRST_VERSIONS).find(([start]) => path.startsWith(start)) ?? [];
  return first > given ? first : given;
}
