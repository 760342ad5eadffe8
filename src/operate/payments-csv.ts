import type { ReconciledPayment } from "../payments/reports.sql.js";
import { decimalsOf } from "../stripe/money.js";
import { printable } from "../util/text.js";

export const CSV_HEADER =
  "paid_at,kind,id,account,customer,user,amount,currency,handler,status,reason,payment,total\r\n";

/** Amounts are in whole currency units, and negative for money that went back, so a spreadsheet can add them up. */
export function csvLine(row: ReconciledPayment): string {
  const { paidAt, kind, id, account, customerId, userId, cash, currency, handler, status, reason } = row;
  const decimals = decimalsOf(currency);
  const amountCell = (amount: number): string => (amount / 10 ** decimals).toFixed(decimals);
  const cells = [
    paidAt.toISOString().replace(".000", ""),
    ...[kind, id, account, customerId, userId].map(textCell),
    amountCell(cash),
    ...[currency, handler, status, reason, row.paymentId].map(textCell),
    amountCell(row.total),
  ];
  return `${cells.join(",")}\r\n`;
}

/** The apostrophe keeps a spreadsheet from reading a formula, a number or a date. Some split at a semicolon. */
function textCell(text: string | null): string {
  const safe = printable(text ?? "").replace(/^(?=\s*[\d.])|(?<=^|;)(?=[\s"]*[=+\-@＝＋－＠])/g, "'");
  return /[",;]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}
