import { existsSync } from "node:fs";
import { resolve } from "node:path";
import type { Services } from "../app/services.js";
import type { Settings } from "../app/settings.js";
import { createInbox, type Inbox } from "../inbox.js";
import { isInbox, lifecycleOf, servicesOf, withOverrides, type Overrides } from "../lifecycle/internals.js";
import type { Lifecycle } from "../lifecycle/lifecycle.js";
import { assertSchemaUsable } from "../operate/schema.js";
import { compareWithWalks } from "../subscribers/walked.js";
import { InboxError } from "../util/errors.js";
import { textAt } from "../util/json.js";
import { addVariables, hasHandlersInVariables } from "./environment.js";
import { usageError } from "./exit.js";
import { importAsTheApplicationDoes } from "./import-config.js";

export const CONFIG_FILES = ["", "src/"].flatMap((folder) =>
  ["ts", "js", "mjs"].map((extension) => `${folder}stripe-inbox.config.${extension}`),
);

/** The part of a command that knows its options, `--config` among them. */
export interface Invocation {
  optsWithGlobals(): object;
}

export function findConfig(command: Invocation): string | undefined {
  const given = textAt(command.optsWithGlobals(), "config");
  if (given && !existsSync(given)) throw usageError(`The config file ${given} does not exist.`);
  return given ?? CONFIG_FILES.find(existsSync);
}

/** For a command that has nothing to do without handlers. */
export async function loadInboxes(command: Invocation, overrides?: Overrides): Promise<[Inbox, ...Inbox[]]> {
  if (!findConfig(command) && !hasHandlersInVariables())
    throw usageError(
      `There is no ${CONFIG_FILES[0]} (or .js, .mjs) in this folder or in src/. Run \`stripe-inbox init\`, or name ` +
        "one with --config. For an application in another language, set STRIPE_INBOX_DELIVER_TO to its URL.",
    );
  return loadInboxesOrDefault(command, overrides);
}

/** The inbox, or the live and the test inbox, that the config file exports. Without one, that of the environment. */
export async function loadInboxesOrDefault(command: Invocation, overrides?: Overrides): Promise<[Inbox, ...Inbox[]]> {
  const file = findConfig(command);
  return withOverrides(
    (settings) => ({ ...addVariables(settings), ...overrides?.(settings) }),
    async () => (file ? importInboxes(file) : [createInbox({ mode: modeOf(command) })]),
  );
}

async function importInboxes(file: string): Promise<[Inbox, ...Inbox[]]> {
  const exported = await importAsTheApplicationDoes<Inbox | Inbox[]>(resolve(file)).catch((cause: unknown) => {
    throw new InboxError("usage", `${file} could not be loaded`, { cause });
  });

  const [first, ...rest] = [exported].flat();
  if (!first || ![first, ...rest].every(isInbox)) {
    throw usageError(`${file} must default-export an inbox or a list of inboxes: export default createInbox({ ... }).`);
  }
  const modes = [first, ...rest].map((inbox) => servicesOf(inbox).settings.mode);
  if (new Set(modes).size < modes.length)
    throw usageError(`${file} exports two inboxes of one mode. Export one live and one test inbox at most.`);
  return [first, ...rest];
}

/** Does `work` with the inboxes, and stops them afterwards. */
export async function using(inboxes: Inbox[], work: (inboxes: Inbox[]) => Promise<void>): Promise<void> {
  try {
    await work(inboxes);
  } finally {
    await Promise.all(inboxes.map((inbox) => inbox.stop()));
  }
}

type Work = (services: Services, lifecycle: Lifecycle) => Promise<void>;

/** Does `work` with the one inbox that `--mode` means. Its schema is never upgraded. */
export async function withInbox(command: Invocation, work: Work, how = { mayCreate: false }): Promise<void> {
  return using(await loadInboxesOrDefault(command), async (inboxes) => {
    const lifecycle = lifecycleOf(chooseInbox(inboxes, command));
    await assertSchemaUsable(lifecycle.services, how);
    await work(lifecycle.services, lifecycle);
  });
}

/** The same, for a command that may come before the first deploy. It creates the schema if there is none. */
export function withInboxOrCreate(command: Invocation, work: Work): Promise<void> {
  return withInbox(command, work, { mayCreate: true });
}

export function chooseInbox(inboxes: Inbox[], command: Invocation): Inbox {
  const mode = modeOf(command);
  const [inbox, another] = inboxes.filter((candidate) => !mode || servicesOf(candidate).settings.mode === mode);
  if (!inbox) throw usageError(`The config file exports no ${mode} inbox.`);
  if (another) throw usageError("The config file exports a live and a test inbox. Choose one with --mode.");
  return inbox;
}

/** With a database and neither a key nor a mode, it could be production. */
export function isSurelyTest({ mode, noDatabase }: Settings): boolean {
  return mode === "test" && !noDatabase;
}

export function chooseTestInbox(inboxes: Inbox[], commandName: string): Inbox {
  const inbox = inboxes.find((candidate) => isSurelyTest(servicesOf(candidate).settings));
  if (inbox) return inbox;
  throw usageError(
    `${commandName} makes up payments, so it needs an inbox with a test key or with mode: "test" (STRIPE_INBOX_MODE).`,
  );
}

/** For a command that may find subscribers itself. A config file is the same for all, and variables need not be. */
export async function assertSameUsers(command: Invocation, services: Services): Promise<void> {
  if (findConfig(command)) return;
  const { isWalked, sameFinder } = await compareWithWalks(services, null);
  if (!isWalked || sameFinder) return;
  throw usageError(
    `This command would find users by ${String(services.settings.findUser ?? "reference")}, and the server does not. ` +
      "Give it the server's STRIPE_INBOX_FIND_USER, or its config file.",
  );
}

function modeOf(command: Invocation): "live" | "test" | undefined {
  const mode = textAt(command.optsWithGlobals(), "mode");
  return mode === "live" || mode === "test" ? mode : undefined;
}
