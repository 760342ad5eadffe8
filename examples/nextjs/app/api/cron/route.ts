import { toCronHandler } from "stripe-inbox/next";
import inbox from "../../../stripe-inbox.config";

export const GET = toCronHandler(inbox);
