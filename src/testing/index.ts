export { fakeStripe, type FakeStripe, type FakeStripeOptions, type Scenario } from "./fake/fake-stripe.js";
export { rehearse, type RehearseOptions } from "./rehearsal/rehearse.js";
export { testInbox, type TestInbox } from "./test-inbox.js";

export type { ScenarioName } from "./fake/scenarios.js";
