import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { SQS, SQSClient } from "@aws-sdk/client-sqs";
import { Queue } from "bullmq";
import { startFauxqs } from "fauxqs";
import { Inngest } from "inngest";
import { PgBoss } from "pg-boss";
import { toBullMQ, toInngest, toPgBoss, toSqs } from "stripe-inbox/relays";
import { expect, onTestFinished, test } from "vitest";
import { snapshot, thin } from "../test/support/events.js";
import { listen, newDatabase, open } from "./support/helpers.js";

/** The relay's first attempt fails after it has sent, so each event is sent twice. */
const stuttering = (relay) => ({
  ...relay,
  async handle(context) {
    await relay.handle(context);
    if (context.attempt === 1) throw new Error("The answer was lost.");
  },
});

test("BullMQ gets one job for each event, though each is sent twice", async () => {
  const { port } = await listen("redis-server", (port) => ["--port", port, "--bind", "127.0.0.1", "--save", ""]);
  const queue = new Queue("stripe", { connection: { host: "127.0.0.1", port } });
  onTestFinished(() => queue.close());
  const t = await open({ handlers: { jobs: stuttering(toBullMQ(queue)) } });
  const events = [snapshot(), thin()];
  await t.handle(...events);
  expect(await queue.count()).toBe(2);
  for (const event of events) expect(await queue.getJob(event.id)).toMatchObject({ name: event.type, data: event });
});

test("pg-boss gets its job in the run's transaction, and none if that is rolled back", async () => {
  const database = await newDatabase();
  const boss = await new PgBoss(database.url).start();
  onTestFinished(() => boss.stop({ graceful: false }));
  await boss.createQueue("stripe");
  const t = await open({ handlers: { jobs: stuttering(toPgBoss(boss, "stripe")) } }, database);
  const event = snapshot("invoice.paid", { note: "a\0b" });
  await t.handle(event);
  await t.sql("alter table stripe_inbox._steps add check (false) not valid");
  await t.handle(snapshot());
  expect(await t.runs()).toMatchObject([{ state: "done" }, { state: "dead" }]);
  expect(await boss.fetch("stripe", { batchSize: 10 })).toMatchObject([{ data: { id: event.id } }]);
});

test("an SQS FIFO queue gets each event once, grouped by customer, and a large one without its snapshot", async () => {
  const emulator = await startFauxqs({ port: 0, logger: false });
  onTestFinished(() => emulator.stop());
  const config = {
    endpoint: `http://127.0.0.1:${emulator.port}`,
    region: "us-east-1",
    credentials: { accessKeyId: "test", secretAccessKey: "test" },
    defaultsMode: "standard",
  };
  const sqs = new SQS(config);
  const { QueueUrl } = await sqs.createQueue({ QueueName: "stripe.fifo", Attributes: { FifoQueue: "true" } });
  const t = await open({ handlers: { jobs: stuttering(toSqs(sqs, QueueUrl)) } });
  const [small, large] = [
    snapshot("invoice.paid", { customer: "cus_a", note: "\uffffé" }),
    snapshot("invoice.paid", { customer: "cus_b", note: "x".repeat(1.5e6) }),
  ];
  await t.handle(small, large);

  const receive = async () =>
    (await sqs.receiveMessage({ QueueUrl, MaxNumberOfMessages: 10, MessageSystemAttributeNames: ["All"] })).Messages ??
    [];
  const Messages = [...(await receive()), ...(await receive()), ...(await receive())];
  expect(await t.runs()).toMatchObject([{ state: "done" }, { state: "done" }]);
  const byGroup = Object.fromEntries(
    Messages.map(({ Attributes, Body }) => [Attributes.MessageGroupId, JSON.parse(Body)]),
  );
  expect(Messages.map(({ Attributes }) => Attributes.MessageDeduplicationId).sort()).toEqual(
    [small.id, large.id].sort(),
  );
  expect(byGroup).toEqual({
    cus_a: small,
    cus_b: { ...large, truncated: true, data: { object: { id: large.data.object.id, object: "invoice" } } },
  });
  expect(() => toSqs(new SQSClient(config), QueueUrl)).toThrow("new SQS()");
});

test("Inngest's SDK sends each event under its id, to a stand-in for its event API", async () => {
  const received = [];
  const server = createServer(
    (request, response) =>
      void json(request).then((events) =>
        response
          .setHeader("content-type", "application/json")
          .end(JSON.stringify({ status: 200, ids: events.map((event) => String(received.push(event))) })),
      ),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const inngest = new Inngest({ id: "shop", eventKey: "test", baseUrl: `http://127.0.0.1:${server.address().port}` });
  const t = await open({ handlers: { jobs: stuttering(toInngest(inngest, { types: "invoice.*" })) } });
  const event = snapshot("invoice.paid");
  await t.handle(event, snapshot("charge.failed"));
  expect(received).toMatchObject(Array(2).fill({ id: event.id, name: "stripe/invoice.paid", data: event }));
});
