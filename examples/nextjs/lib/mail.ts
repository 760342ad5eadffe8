/** What has been sent, by idempotency key. */
export const sentMail = new Map<string, string>();

/** Stands in for your mail service, which sends once for each key. */
export function sendMail(userId: string, text: string, idempotencyKey: string): void {
  if (!sentMail.has(idempotencyKey)) console.log(`Mail to ${userId}: ${text}`);
  sentMail.set(idempotencyKey, `${userId} ${text}`);
}
