import { detectHost, type Host } from "../app/host.js";
import type { InboxOptions } from "../app/options.js";
import type { Services } from "../app/services.js";
import { readSettings, type Settings } from "../app/settings.js";
import { InboxError } from "../util/errors.js";
import type { Lifecycle } from "./lifecycle.js";

/*
 * How the adapters and the command reach the inside of an inbox. They use registered symbols, because the command, a
 * config file and a bundler may each load their own copy of this package.
 */

export const VERSION = "0.3.0";

const INTERNALS = Symbol.for("stripe-inbox.internals");
const HOST = Symbol.for("stripe-inbox.host");
const OVERRIDES = Symbol.for("stripe-inbox.overrides");

/** The options that a command changes, given the settings that the inbox would have had. */
export type Overrides = (settings: Settings) => InboxOptions;

export function withInternals<Inbox>(inbox: Inbox, lifecycle: Lifecycle): Inbox {
  return Object.defineProperty(inbox, INTERNALS, { value: { version: VERSION, lifecycle } });
}

export function lifecycleOf(inbox: unknown): Lifecycle {
  const internals: { version: string; lifecycle: Lifecycle } | undefined = Reflect.get(Object(inbox), INTERNALS);
  if (internals?.version === VERSION) return internals.lifecycle;
  if (!isInbox(inbox)) throw new InboxError("not_an_inbox", "Expected an inbox, as createInbox() returns it.");
  throw twoReleases(VERSION, internals?.version ?? "0.1");
}

export function servicesOf(inbox: unknown): Services {
  return lifecycleOf(inbox).services;
}

/** Of any release. */
export function isInbox(value: unknown): boolean {
  return Object.getOwnPropertySymbols(Object(value)).some((symbol) => symbol.description?.startsWith("stripe-inbox."));
}

/** An inbox never changes once it is made. So a command says what it needs, and then loads the config file. */
export function withOverrides<T>(overrides: Overrides, load: () => Promise<T>): Promise<T> {
  Reflect.set(globalThis, OVERRIDES, { version: VERSION, overrides });
  return load().finally(() => Reflect.deleteProperty(globalThis, OVERRIDES));
}

/** Calls `make`, and gives the inbox that it makes this host. */
export function withHost<T>(host: Host, make: () => T): T {
  Reflect.set(globalThis, HOST, host);
  try {
    return make();
  } finally {
    Reflect.deleteProperty(globalThis, HOST);
  }
}

export function currentHost(): Host {
  return Reflect.get(globalThis, HOST) ?? detectHost();
}

export function settingsFor(options: InboxOptions, { perRequest }: Host): Settings {
  const settings = readSettings(options, process.env, perRequest);
  const command: { version: string; overrides: Overrides } | undefined = Reflect.get(globalThis, OVERRIDES);
  if (!command) return settings;
  if (command.version !== VERSION) throw twoReleases(command.version, VERSION);
  return readSettings({ ...options, ...command.overrides(settings) });
}

function twoReleases(caller: string, inbox: string): InboxError {
  return new InboxError(
    "version_mismatch",
    `This is stripe-inbox ${caller}, and the inbox was made by ${inbox}. Use the project's own copy: ` +
      `run \`npx stripe-inbox\` in its folder.`,
  );
}
