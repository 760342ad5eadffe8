import { at, type JsonObject } from "../../util/json.js";
import type { Ledger } from "./ledger.js";
import { page } from "./pages.js";
import { Refusal } from "./refusal.js";

const [V1, V2] = ["/v1/webhook_endpoints", "/v2/core/event_destinations"];

/** Undefined for any other path. */
export function readDestinations({ destinations }: Ledger, url: URL): JsonObject | undefined {
  if (url.pathname === V1)
    return page(
      url,
      destinations.filter((one) => one.event_payload !== "thin" && !one.amazon_eventbridge),
    );
  return url.pathname === V2
    ? { data: destinations.filter((one) => one.event_payload), next_page_url: null }
    : undefined;
}

/** Undefined for any other path. */
export function writeDestination(ledger: Ledger, path: string, params: JsonObject): JsonObject | undefined {
  const base = [V1, V2].find((one) => path.startsWith(one));
  if (!base) return undefined;
  const [id, action] = path.slice(base.length + 1).split("/");
  const { connect, include, disabled = action && action === "disable", ...fields } = params;
  if (id) {
    const found = ledger.destinations.find((one) => one.id === id);
    if (!found) throw new Refusal(404, `No such webhook endpoint: '${id}'`, "resource_missing");
    if (fields.api_version) throw new Refusal(400, "Received unknown parameter: api_version", "parameter_unknown");
    return Object.assign(found, fields, typeof disabled === "boolean" && { status: disabled ? "disabled" : "enabled" });
  }

  if (!at(fields, "enabled_events"))
    throw new Refusal(400, "Missing required param: enabled_events.", "parameter_missing");
  const secret = ledger.newId("whsec");
  const own =
    base === V1
      ? {
          id: ledger.newId("we"),
          created: ledger.now(),
          api_version: null,
          application: connect ? ledger.newId("ca") : null,
        }
      : { id: ledger.newId("ed"), created: new Date(1000 * ledger.now()).toISOString() };
  const made: JsonObject = { ...own, status: "enabled", ...fields };
  ledger.destinations.push(made);
  if (base === V1) return { ...made, secret };
  const asked = Array.isArray(include) && include.includes("webhook_endpoint.signing_secret");
  return { ...made, webhook_endpoint: { signing_secret: asked ? secret : null } };
}
