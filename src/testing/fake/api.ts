import { matches } from "../../events/patterns.js";
import { RETENTION_SECONDS } from "../../stripe/events.js";
import { isKind, KINDS, type Kind } from "../../stripe/kinds.js";
import type { JsonObject } from "../../util/json.js";
import { embeddedList, render, type FakeEvent, type Happening, type Ledger } from "./ledger.js";

/** An error answer, in Stripe's words. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly code?: string,
  ) {
    super(message);
  }
}

/** Answers a GET as Stripe would, or throws a `Refusal`. */
export function read(ledger: Ledger, url: URL, account: string | null): JsonObject {
  if (account && ledger.revoked.has(account)) {
    throw new Refusal(
      403,
      `The provided key does not have access to account '${account}' (or that account does not exist).`,
      "account_invalid",
    );
  }
  const { pathname, searchParams: query } = url;
  const find = (kind: Kind, id: string) => {
    const entry = ledger.entries.get(`${account} ${id}`);
    // Only a customer leaves a stub behind.
    if (entry?.object.object !== kind || (entry.deleted && kind !== "customer"))
      throw new Refusal(404, `No such ${kind}: '${id}'`, "resource_missing");
    return entry;
  };

  if (pathname === "/v1/account") return { id: account ?? ledger.accountId, object: "account" };
  if (pathname === "/v1/events")
    return page(
      url,
      listed(ledger, query, account, unixTime).map(({ snapshot }) => snapshot),
    );
  if (pathname === "/v2/core/events") return v2Page(url, listed(ledger, query, account, isoTime));
  if (/^\/(v1|v2\/core)\/events\//.test(pathname)) return retrieveEvent(ledger, pathname, account);
  if (pathname === "/v1/webhook_endpoints")
    return page(
      url,
      ledger.destinations.filter((one) => one.event_payload !== "thin"),
    );
  if (pathname === "/v2/core/event_destinations")
    return { data: ledger.destinations.filter((one) => one.event_payload), next_page_url: null };
  if (pathname === "/v1/subscription_items")
    return page(url, embeddedList(find("subscription", query.get("subscription") ?? "").object));

  for (const kind of Object.keys(KINDS).filter(isKind)) {
    const { path, embedded } = KINDS[kind];
    if (pathname === path) {
      const all = [...ledger.entries.values()].filter(
        (entry) => entry.account === account && entry.object.object === kind && !entry.deleted,
      );
      return page(
        url,
        all
          .map(({ object }) => object)
          .filter((object) => passes(object, query))
          .reverse(),
        render,
      );
    }
    if (!pathname.startsWith(`${path}/`)) continue;
    const [id = "", list] = pathname.slice(path.length + 1).split("/");
    const { object, deleted } = find(kind, decodeURIComponent(id));
    if (list === undefined) return deleted ? { id: object.id, object: kind, deleted } : render(object);
    if (embedded?.path(id) === pathname) return page(url, embeddedList(object));
  }
  throw new Refusal(
    404,
    `Unrecognized request URL (GET: ${pathname}). The fake Stripe serves only what an inbox reads.`,
  );
}

function passes(object: JsonObject, query: URLSearchParams): boolean {
  if (query.has("customer") && object.customer !== query.get("customer")) return false;
  if (query.has("status")) return query.get("status") === "all" || object.status === query.get("status");
  return object.object !== "subscription" || object.status !== "canceled";
}

/** The events of the last 30 days that pass the filters, newest first. */
function listed(
  ledger: Ledger,
  query: URLSearchParams,
  account: string | null,
  parseTime: (text: string) => number,
): Happening[] {
  const types = [...query].filter(([name]) => name.startsWith("types")).map(([, type]) => type);
  const type = query.get("type");
  if (types.length > 20) throw new Refusal(400, "You can filter by at most 20 types.");
  if (type && types.length > 0) throw new Refusal(400, "You may only specify one of these parameters: type, types.");

  const [gt = -Infinity, gte = -Infinity, lt = Infinity, lte = Infinity] = ["gt", "gte", "lt", "lte"].map((bound) => {
    const text = query.get(`created[${bound}]`);
    return text === null ? undefined : parseTime(text);
  });
  const oldest = Math.max(gte, ledger.now() - RETENTION_SECONDS);
  return ledger.happenings
    .filter(({ created, ...happening }) => {
      const name = happening[parseTime === isoTime ? "thin" : "snapshot"].type;
      const wanted = type ? matches([type], { type: name }) : types.length === 0 || types.includes(name);
      return (
        happening.account === account && created > gt && created >= oldest && created < lt && created <= lte && wanted
      );
    })
    .sort((a, b) => a.created - b.created)
    .reverse();
}

function unixTime(text: string): number {
  if (!/^\d+$/.test(text)) throw new Refusal(400, `Invalid integer: ${text}`, "parameter_invalid_integer");
  return Number(text);
}

function isoTime(text: string): number {
  if (!/^\d{4}-\d\d-\d\dT/.test(text)) throw new Refusal(400, `Invalid RFC 3339 timestamp: ${text}`, "invalid_fields");
  return Date.parse(text) / 1000;
}

function limitOf(url: URL): number {
  const limit = Number(url.searchParams.get("limit") ?? 10);
  if (!(limit >= 1 && limit <= 100)) throw new Refusal(400, "The limit must be between 1 and 100.");
  return limit;
}

function page<Item extends JsonObject>(
  url: URL,
  items: Item[],
  show: (item: Item) => JsonObject = (item) => item,
): JsonObject {
  const [after, before] = [url.searchParams.get("starting_after"), url.searchParams.get("ending_before")];
  if (after && before)
    throw new Refusal(400, "You may only specify one of these parameters: ending_before, starting_after.");
  const cursor = after ?? before;
  const position = items.findIndex((item) => item.id === cursor);
  if (cursor && position < 0) throw new Refusal(400, `No such object: '${cursor}'`, "resource_missing");

  const rest = before ? items.slice(0, position) : items.slice(position + 1);
  const data = before ? rest.slice(-limitOf(url)) : rest.slice(0, limitOf(url));
  return { object: "list", url: url.pathname, has_more: rest.length > data.length, data: data.map(show) };
}

function retrieveEvent(ledger: Ledger, path: string, account: string | null): JsonObject {
  for (const happening of ledger.happenings.filter((one) => one.account === account)) {
    if (path === `/v1/events/${happening.snapshot.id}`) return happening.snapshot;
    if (path === `/v2/core/events/${happening.thin.id}`) return fullThin(happening);
  }
  throw new Refusal(404, "No such event.", "resource_missing");
}

/** Only the full thin event, and not its delivery, names its snapshot counterpart. */
function fullThin({ thin, snapshot }: Happening): FakeEvent {
  return { ...thin, snapshot_event: snapshot.id };
}

function v2Page(url: URL, happenings: Happening[]): JsonObject {
  const start = happenings.findIndex(({ thin }) => thin.id === url.searchParams.get("page")) + 1;
  const data = happenings.slice(start, start + limitOf(url)).map(fullThin);
  const next = new URL(url);
  next.searchParams.set("page", data.at(-1)?.id ?? "");
  return {
    data,
    next_page_url: start + data.length < happenings.length ? next.pathname + next.search : null,
    previous_page_url: null,
  };
}
