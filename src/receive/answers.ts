/** Every answer that a delivery can get. The reason is all that the sender is told. */
export const STATUS = {
  stored: 200,
  duplicate: 200,
  twin: 200,
  test_event_ignored: 200,
  signature_missing: 400,
  signature_malformed: 400,
  signature_mismatch: 400,
  signature_stale: 400,
  not_an_event: 400,
  mode_mismatch: 400,
  body_incomplete: 400,
  method_not_allowed: 405,
  body_too_large: 413,
  body_already_read: 500,
  not_configured: 500,
  verification_failed: 500,
  store_unavailable: 503,
  overloaded: 503,
} as const;

export type Reason = keyof typeof STATUS;

export interface Answer {
  reason: Reason;
  status: number;
  headers: Record<string, string>;
  body: string;
}

export function answer(reason: Reason): Answer {
  const status = STATUS[reason];
  return {
    reason,
    status,
    headers: { "content-type": "application/json", ...(status === 405 && { allow: "POST" }) },
    body: `{"received":${status === 200},"reason":"${reason}"}`,
  };
}

export function isStored(reason: Reason): boolean {
  return reason === "stored" || reason === "duplicate" || reason === "twin";
}
