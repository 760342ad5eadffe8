export { toBullMQ } from "./bullmq.js";
export { toInngest } from "./inngest.js";
export { toPgBoss } from "./pg-boss.js";
export { toSqs } from "./sqs.js";

export type { RelayOptions } from "./relay.js";
