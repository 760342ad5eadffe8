import { at } from "../util/json.js";

/** Stripe answers so to a restricted key that lacks a permission. */
export function isForbidden(error: unknown): boolean {
  return at(error, "statusCode") === 403;
}

/** The same, or Stripe does not take the request, as when this API version lacks what it asks for. */
export function isRefused(error: unknown): boolean {
  return isForbidden(error) || at(error, "statusCode") === 400;
}

/** For the `catch` of a read that a restricted key need not be able to make. */
export function ifForbidden<Value>(instead: Value): (error: unknown) => Promise<Value> {
  return async (error) => (isForbidden(error) ? instead : Promise.reject(error));
}
