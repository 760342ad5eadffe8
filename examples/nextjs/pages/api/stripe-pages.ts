import { toNodeHandler } from "stripe-inbox/node";
import inbox from "../../stripe-inbox.config";

export const config = { api: { bodyParser: false } };

export default toNodeHandler(inbox);
