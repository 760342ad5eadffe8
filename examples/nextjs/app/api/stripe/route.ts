import { toNextHandler } from "stripe-inbox/next";
import inbox from "../../../stripe-inbox.config";

export const maxDuration = 60;
export const POST = toNextHandler(inbox);
