export { toBullMQ, type Queue } from "./bullmq.js";
export { toInngest, type Inngest } from "./inngest.js";
export { toPgBoss, type PgBoss } from "./pg-boss.js";
export { toSqs, type Sqs } from "./sqs.js";

export type { RelayOptions } from "./relay.js";
