import type { ReconciledPayment } from "../payments/reconcile.js";
import type { RecordedPayment } from "../payments/reports.sql.js";
import { decimalsOf } from "../stripe/money.js";
import { printable } from "../util/text.js";

export const CSV_HEADER = "paid_at,kind,id,account,customer,user,amount,currency,handler,status,reason\r\n";

/** The amount is in whole currency units, as a spreadsheet adds them up. */
export function csvLine(payment: ReconciledPayment | RecordedPayment): string {
  const { paidAt, kind, id, account, customerId, userId, amount, currency, handler, status, reason } = payment;
  const decimals = decimalsOf(currency);
  const cells = [
    paidAt.toISOString().replace(".000", ""),
    ...[kind, id, account, customerId, userId].map(textCell),
    (amount / 10 ** decimals).toFixed(decimals),
    ...[currency, handler, status, reason].map(textCell),
  ];
  return `${cells.join(",")}\r\n`;
}

/** The apostrophe keeps a spreadsheet from reading a formula, a number or a date. */
function textCell(text: string | null): string {
  const safe = printable(text ?? "").replace(/^(?=\s*[=+\-@\d.＝＋－＠])/, "'");
  return /[",;]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}
