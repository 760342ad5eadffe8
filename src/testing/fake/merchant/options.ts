import * as z from "zod";
import { at } from "../../../util/json.js";
import { optionsObject, validate } from "../../../util/validate.js";

// For callers without types. A misspelt option would quietly tell another story.

const [flag, count, text] = [z.boolean(), z.int().nonnegative(), z.string()];
const plan = {
  price: z.custom((value) => at(value, "object") === "price", "expected what price() returns"),
  quantity: count,
};
const purchase = { ...plan, customer: text.nullable(), metadata: z.looseObject({}), debit: flag };
const billed = { open: flag, debit: flag };
const change = { ...plan, ...billed, left: z.number().min(0).max(1) };

const only = (shape: z.ZodRawShape): z.ZodType => optionsObject(z.object(shape).partial().shape);

const OPTIONS = {
  price: z.looseObject({ amount: z.int(), interval: z.enum(["day", "week", "month", "year"]).nullable() }).partial(),
  subscribe: only({ ...purchase, trialDays: count, percentOff: z.number().min(0).max(100), lag: flag }),
  order: only({
    ...purchase,
    amount: count,
    currency: text,
    email: text,
    paymentMetadata: z.looseObject({}),
    invoice: flag,
    hold: flag,
  }),
  renew: only({ ...billed, usage: count, extra: z.int() }),
  change: only({ ...change, prorate: z.literal([true, false, "later"]) }),
  restart: only(change),
};

export function checkOptions(act: keyof typeof OPTIONS, given: unknown): void {
  validate(`${act}()`, OPTIONS[act], given);
}
