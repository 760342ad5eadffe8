import Stripe from "stripe";

/** Versions that share a release name are compatible: `2026-12-16.endive` is `endive`. Older ones have only a date. */
export function releaseOf(apiVersion: string): string {
  return apiVersion.split(".")[1] ?? apiVersion;
}

export const SDK_RELEASE = releaseOf(Stripe.API_VERSION);
