export { fakeStripe, type FakeStripe, type FakeStripeOptions, type Scenario } from "./fake/fake-stripe.js";
export { rehearse, type RehearseOptions } from "./rehearsal/rehearse.js";
export { testInbox, type TestInbox } from "./test-inbox.js";

export type { Format } from "../events/envelope.js";
export type { RunSummary } from "../operate/runs.sql.js";
export type { Change } from "./fake/account.js";
export type { FakeEvent, FakeObject } from "./fake/render.js";
export type { StoredScenario } from "./fake/find-scenario.js";
export type { PriceValues, ScenarioValues } from "./fake/values.js";
export type { ScenarioName } from "./fake/scenarios.js";
export type { FakeRequest, Fault } from "./fake/request.js";
export type { Delivered, DeliveryFaults, Endpoint } from "./fake/webhooks.js";
export type { Handlers, TestInboxOptions } from "./harness.js";
