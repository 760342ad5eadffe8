import { fakeStripe } from "../testing/fake/fake-stripe.js";
import { SCENARIOS } from "../testing/fake/scenarios.js";
import { suggest } from "../util/validate.js";
import { usageError } from "./exit.js";

/** The body of a new test-mode event of this type, as one of the scenarios raises it. */
export async function sampleEvent(type: string): Promise<string> {
  const stripe = await fakeStripe({ format: type.startsWith("v1.") ? "thin" : "snapshot" });
  stripe.endpoint = { fetch: async () => new Response() };
  for (const scenario of Object.keys(SCENARIOS)) await stripe.play(scenario);
  await stripe.close();

  const event = stripe.events.find((candidate) => candidate.type === type);
  if (event) return JSON.stringify(event, null, 2);
  const types = [...new Set(stripe.events.map((one) => one.type))].sort();
  throw usageError(`${type} is neither a file nor a type that there is a sample of. ${suggest(type, types)}`);
}
