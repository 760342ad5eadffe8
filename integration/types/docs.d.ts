// What the code in the docs takes for granted.
declare const inbox: import("stripe-inbox").Inbox;
declare const on: typeof import("stripe-inbox").on;
declare const onPayment: typeof import("stripe-inbox").onPayment;
declare const createInbox: typeof import("stripe-inbox").createInbox;
declare const handlers: Record<string, import("stripe-inbox").Handler>;
declare const request: Request;
declare const warehouse: { ship(items: unknown[], options: { idempotencyKey: string }): Promise<void> };
declare const mailer: { send(to: string | null, options?: { idempotencyKey: string }): Promise<void> };
declare const prisma: import("../generated/prisma/index.js").PrismaClient;
declare const kysely: import("kysely").Kysely<{ orders: { id: string } }>;
declare const db: import("drizzle-orm/node-postgres").NodePgDatabase;
declare const orders: typeof import("./orms.js").orders;
declare function bookRevenue(): void;
declare function fulfil(): void;
declare function trackSale(): void;
declare function respond(text: string): void;
declare function isAdmin(request: Request): Promise<boolean>;

declare const stripe: import("stripe").default;
declare function userIdOfCustomer(customerId: string | null): Promise<string | null>;

declare const sql: import("postgres").Sql;
