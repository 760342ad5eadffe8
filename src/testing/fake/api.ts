import { isKind, KINDS, type Kind } from "../../stripe/kinds.js";
import { MAX_EXPAND_DEPTH } from "../../stripe/listing.js";
import { isObject, textAt, type JsonObject } from "../../util/json.js";
import { readEvents } from "./events-api.js";
import type { Entry, Ledger } from "./ledger.js";
import { readList } from "./lists.js";
import { page } from "./pages.js";
import { Refusal } from "./refusal.js";
import { embeddedList, inVersion, render } from "./render.js";

/** Answers a GET as Stripe would, or throws a `Refusal`. */
export function read(ledger: Ledger, url: URL, account: string | null, apiVersion: string): JsonObject {
  if (account && ledger.revoked.has(account)) {
    throw new Refusal(
      403,
      `The provided key does not have access to account '${account}' (or that account does not exist).`,
      "account_invalid",
    );
  }
  if (!account && ledger.isOrganisation())
    throw new Refusal(400, "An organization API key needs the Stripe-Context header.");
  const { pathname, searchParams: query } = url;
  const events = readEvents(ledger, url, account);
  if (events) return events;

  const expand = [...query].flatMap(([name, path]) => (name.startsWith("expand[") ? [path.split(".")] : []));
  if (expand.some((path) => path.length > MAX_EXPAND_DEPTH))
    throw new Refusal(400, "You cannot expand more than 4 levels of a property.");
  const show = (value: unknown, paths: string[][]): JsonObject =>
    inVersion(Object(expanded(ledger, account, value, paths)), apiVersion);
  const pageOf = (items: JsonObject[]): JsonObject => page(url, items, (item) => show(item, below(expand, "data")));
  const find = (kind: Kind, id: string): Entry => {
    const entry = ledger.entries.get(`${account} ${id}`);
    // Only a customer leaves a stub behind.
    if (entry?.object.object !== kind || (entry.deleted && kind !== "customer"))
      throw new Refusal(404, `No such ${kind}: '${id}'`, "resource_missing");
    return entry;
  };

  if (pathname === "/v1/account") return { id: account ?? ledger.accountId, object: "account" };
  if (pathname === "/v1/webhook_endpoints")
    return page(
      url,
      ledger.destinations.filter((one) => one.event_payload !== "thin"),
    );
  if (pathname === "/v2/core/event_destinations")
    return { data: ledger.destinations.filter((one) => one.event_payload), next_page_url: null };
  if (pathname === "/v1/subscription_items")
    return pageOf(embeddedList(find("subscription", query.get("subscription") ?? "").object));
  const listed = readList(ledger, url, account);
  if (listed) return pageOf(listed);

  for (const kind of Object.keys(KINDS).filter(isKind)) {
    const { path, embedded } = KINDS[kind];
    if (!pathname.startsWith(`${path}/`)) continue;
    const [id = "", list] = pathname.slice(path.length + 1).split("/");
    if (kind === "account" && id === account && list === undefined) return read(ledger, url, null, apiVersion);
    const { object, deleted } = find(kind, decodeURIComponent(id));
    if (list === undefined) return deleted ? { id: object.id, object: kind, deleted } : show(object, expand);
    if (embedded?.path(id) === pathname) return pageOf(embeddedList(object));
  }
  throw new Refusal(
    404,
    `Unrecognized request URL (GET: ${pathname}). The fake Stripe serves only what an inbox reads.`,
  );
}

/** Renders a value, with the objects in place of the ids at these paths. An id that the fake does not know stays. */
function expanded(ledger: Ledger, account: string | null, value: unknown, paths: string[][]): unknown {
  if (Array.isArray(value)) return value.map((item) => expanded(ledger, account, item, paths));
  const stored = ledger.entries.get(`${account} ${typeof value === "string" ? value : textAt(value, "id")}`)?.object;
  const fields = [...new Set(paths.flatMap((path) => path.slice(0, 1)))];
  const shown =
    stored && (stored === value || typeof value === "string") ? render(stored, fields) : structuredClone(value);
  if (isObject(shown))
    for (const field of fields)
      if (field in shown) shown[field] = expanded(ledger, account, shown[field], below(paths, field));
  return shown;
}

function below(paths: string[][], field: string): string[][] {
  return paths.flatMap(([first, ...rest]) => (first === field && rest.length > 0 ? [rest] : []));
}
