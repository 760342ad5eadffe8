import { matches } from "../../events/patterns.js";
import { RETENTION_SECONDS } from "../../stripe/events.js";
import { textAt, type JsonObject } from "../../util/json.js";
import type { Happening, Ledger } from "./ledger.js";
import { limitOf, page } from "./pages.js";
import { Refusal } from "./refusal.js";

/** Answers a read of events, or returns undefined for any other path. */
export function readEvents(ledger: Ledger, url: URL, account: string | null): JsonObject | undefined {
  const { pathname, searchParams: query } = url;
  if (pathname === "/v1/events")
    return page(
      url,
      listed(ledger, query, account, unixTime).map((happening) => ({ id: happening.snapshot?.id, happening })),
      ({ happening }) => asListed(ledger, happening),
    );
  if (pathname === "/v2/core/events") return v2Page(url, listed(ledger, query, account, isoTime));
  return /^\/(v1|v2\/core)\/events\//.test(pathname) ? retrieveEvent(ledger, pathname, account) : undefined;
}

/** The API gives an event in the account's default version, whichever the request asks for. */
function asListed(ledger: Ledger, { snapshot, rendered, account }: Happening): JsonObject {
  const { defaultApiVersion } = ledger;
  return {
    ...snapshot,
    api_version: defaultApiVersion,
    data: { ...Object(snapshot?.data), object: ledger.inVersion(rendered, defaultApiVersion, account) },
  };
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
  const format = parseTime === isoTime ? "thin" : "snapshot";
  return ledger
    .happenedIn((second) => second > gt && second >= oldest && second < lt && second <= lte)
    .filter((happening) => {
      const name = happening[format]?.type;
      if (!name || happening.account !== account) return false;
      return type ? matches([type], { type: name }) : types.length === 0 || types.includes(name);
    });
}

function unixTime(text: string): number {
  if (!/^\d+$/.test(text)) throw new Refusal(400, `Invalid integer: ${text}`, "parameter_invalid_integer");
  return Number(text);
}

function isoTime(text: string): number {
  if (!/^\d{4}-\d\d-\d\dT/.test(text)) throw new Refusal(400, `Invalid RFC 3339 timestamp: ${text}`, "invalid_fields");
  return Date.parse(text) / 1000;
}

function retrieveEvent(ledger: Ledger, path: string, account: string | null): JsonObject {
  const [format, id] = [path.startsWith("/v2/") ? "thin" : "snapshot", path.split("/events/")[1]] as const;
  const happening = ledger.happenings.find((one) => one[format]?.id === id && one.account === account);
  if (!happening) throw new Refusal(404, "No such event.", "resource_missing");
  return format === "thin" ? fullThin(happening) : asListed(ledger, happening);
}

/** Only the full thin event, and not its delivery, names its snapshot counterpart. */
function fullThin({ thin, snapshot }: Happening): JsonObject {
  return { ...thin, snapshot_event: snapshot?.id };
}

function v2Page(url: URL, happenings: Happening[]): JsonObject {
  const start = happenings.findIndex(({ thin }) => thin?.id === url.searchParams.get("page")) + 1;
  const data = happenings.slice(start, start + limitOf(url)).map(fullThin);
  const next = new URL(url);
  next.searchParams.set("page", textAt(data.at(-1), "id") ?? "");
  return {
    data,
    next_page_url: start + data.length < happenings.length ? next.pathname + next.search : null,
    previous_page_url: null,
  };
}
