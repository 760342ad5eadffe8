import { isKind, KINDS, type Kind } from "../../stripe/kinds.js";
import { MAX_EXPAND_DEPTH } from "../../stripe/listing.js";
import { isObject, textAt, type JsonObject } from "../../util/json.js";
import { isBeforeBasil } from "./api-versions.js";
import { readDestinations } from "./destinations.js";
import { readEvents } from "./events-api.js";
import { paymentsOf } from "./invoice-payments.js";
import type { Entry, Ledger } from "./ledger.js";
import { readList } from "./lists.js";
import { page } from "./pages.js";
import { Refusal, unknownPath } from "./refusal.js";
import { embeddedList, render } from "./render.js";

/** Answers a GET as Stripe would, or throws a `Refusal`. */
export function read(ledger: Ledger, url: URL, account: string | null, apiVersion: string): JsonObject {
  assertAccess(ledger, account);
  const { pathname, searchParams: query } = url;
  const special = readEvents(ledger, url, account) ?? readDestinations(ledger, url);
  if (special) return special;

  const expand = [...query].flatMap(([name, path]) => (name.startsWith("expand[") ? [path.split(".")] : []));
  if (expand.some((path) => path.length > MAX_EXPAND_DEPTH))
    throw new Refusal(400, "You cannot expand more than 4 levels of a property.");
  const show = (value: unknown, paths: string[][]): JsonObject =>
    Object(expanded({ ledger, account, apiVersion }, value, paths));
  const pageOf = (items: JsonObject[]): JsonObject => page(url, items, (item) => show(item, below(expand, "data")));
  const find = (kind: Kind, id: string): Entry => {
    const entry = ledger.entries.get(`${account} ${id}`);
    // Only a customer leaves a stub behind.
    if (entry?.object.object !== kind || (entry.deleted && kind !== "customer"))
      throw new Refusal(404, `No such ${kind}: '${id}'`, "resource_missing");
    return entry;
  };

  if (pathname === "/v1/account") return { id: account ?? ledger.accountId, object: "account" };
  if (pathname === "/v1/invoice_payments" && isBeforeBasil(apiVersion)) throw unknownPath("GET", pathname);
  if (pathname === "/v1/subscription_items")
    return pageOf(embeddedList(find("subscription", query.get("subscription") ?? "").object));
  const payment =
    pathname.startsWith("/v1/invoice_payments/") &&
    ledger
      .all("invoice", account)
      .flatMap(paymentsOf)
      .find(({ id }) => pathname.endsWith(`/${String(id)}`));
  if (payment) return show(payment, expand);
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
  return readWritten(ledger, url, account);
}

/** Of the other kinds, the fake has only what has been written to it. */
function readWritten({ others }: Ledger, url: URL, account: string | null): JsonObject {
  const key = `${account} ${url.pathname}`;
  const listed = [...others].filter(([path]) => path.slice(0, path.lastIndexOf("/")) === key).map(([, one]) => one);
  const found = others.get(key) ?? (listed.length > 0 && page(url, listed.reverse()));
  if (!found) throw unknownPath("GET", url.pathname);
  return found;
}

interface Reading {
  ledger: Ledger;
  account: string | null;
  apiVersion: string;
}

/** Renders a value, with the objects in place of the ids at these paths. An id that the fake does not know stays. */
function expanded(reading: Reading, value: unknown, paths: string[][]): unknown {
  const { ledger, account, apiVersion } = reading;
  if (Array.isArray(value)) return value.map((item) => expanded(reading, item, paths));
  const stored = ledger.entries.get(`${account} ${typeof value === "string" ? value : textAt(value, "id")}`)?.object;
  const fields = [...new Set(paths.flatMap((path) => path.slice(0, 1)))];
  const rendered = stored && (stored === value || typeof value === "string") ? render(stored, fields) : value;
  if (!isObject(rendered)) return rendered;
  if (rendered.object === "invoice" && fields.includes("payments") && isBeforeBasil(apiVersion))
    throw new Refusal(400, "This property cannot be expanded (payments).");
  const shown = ledger.inVersion(rendered, apiVersion, account);
  for (const field of fields) if (field in shown) shown[field] = expanded(reading, shown[field], below(paths, field));
  return shown;
}

function below(paths: string[][], field: string): string[][] {
  return paths.flatMap(([first, ...rest]) => (first === field && rest.length > 0 ? [rest] : []));
}

export function assertAccess(ledger: Ledger, account: string | null): void {
  if (account && ledger.revoked.has(account)) {
    const message = `The provided key does not have access to account '${account}' (or that account does not exist).`;
    throw new Refusal(403, message, "account_invalid");
  }
  if (!account && ledger.isOrganisation())
    throw new Refusal(400, "An organization API key needs the Stripe-Context header.");
}
