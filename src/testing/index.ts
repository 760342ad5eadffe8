export { fakeStripe, type FakeStripe, type FakeStripeOptions } from "./fake/fake-stripe.js";

export type { Scenario, ScenarioName } from "./fake/scenarios.js";
