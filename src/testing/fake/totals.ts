import { referenceAt } from "../../events/envelope.js";
import type { JsonObject } from "../../util/json.js";
import type { Entry, Ledger } from "./ledger.js";

interface Total {
  /** The field that names the object on which the total is kept. */
  on: string;
  fields(all: JsonObject[], owner: JsonObject): JsonObject;
}

const TOTALS: Record<string, Total> = {
  refund: {
    on: "charge",
    fields(refunds, charge) {
      const standing = refunds.filter(({ status }) => status !== "failed" && status !== "canceled");
      const amount_refunded = sum(standing, ({ amount }) => amount);
      return { amount_refunded, refunded: amount_refunded >= Number(charge.amount_captured || charge.amount) };
    },
  },
  dispute: { on: "charge", fields: () => ({ disputed: true }) },
  credit_note: {
    on: "invoice",
    fields(notes) {
      const issued = notes.filter(({ status }) => status !== "void");
      const part = (type: string) =>
        sum(issued, (note) => note[`${type}_amount`] ?? ((note.type ?? "post_payment") === type ? note.amount : 0));
      return {
        pre_payment_credit_notes_amount: part("pre_payment"),
        post_payment_credit_notes_amount: part("post_payment"),
      };
    },
  },
};

/** As at Stripe, a refund or dispute shows on its charge, and a credit note on its invoice. It raises no event. */
export function updateTotals(ledger: Ledger, { object, account }: Entry): void {
  const total = TOTALS[object.object];
  const owner = total && ledger.entries.get(`${account} ${referenceAt(object, total.on)}`);
  if (!total || !owner) return;
  const all = ledger.all(object.object, account).filter((one) => referenceAt(one, total.on) === owner.object.id);
  owner.object = { ...owner.object, ...total.fields(all, owner.object) };
}

function sum(objects: JsonObject[], amountOf: (object: JsonObject) => unknown): number {
  return objects.reduce((total, object) => total + (Number(amountOf(object)) || 0), 0);
}
