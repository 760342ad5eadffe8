import type { Services } from "../app/services.js";
import { openTransaction } from "../queue/scope.js";
import type { InAccount, Objects } from "../routing/objects.js";
import { platformOf } from "../routing/registry.js";
import { parseKind, type Kind, type ObjectOf } from "../stripe/kinds.js";
import { InboxError } from "../util/errors.js";
import { textAt } from "../util/json.js";
import { listCopies, readCopy } from "./objects.sql.js";

export function objectsOf({ db, registry, ready, settings }: Services, defaultAccount: string | null): Objects {
  async function prepare(kind: Kind) {
    if (!registry.mirrored.has(parseKind(kind))) {
      throw new InboxError("not_mirrored", `The inbox keeps no copy of "${kind}". Add it to the mirror option.`);
    }
    await ready();
    // Inside a transaction, waiting for a second connection could wait for ever.
    return openTransaction()?.read;
  }

  return {
    async get<K extends Kind>(kind: K, id: string, { account = defaultAccount }: InAccount = {}) {
      const execute = await prepare(kind);
      const key = { kind, id, account: kind === "account" ? platformOf(account, settings.apiKey) : account };
      const copy = typeof id === "string" ? await readCopy<ObjectOf[K]>(db, key, execute) : null;
      return copy && !copy.deleted ? copy.data : null;
    },

    async list(kind, options = {}) {
      const execute = await prepare(kind);
      const { account = defaultAccount } = options;
      const customer = textAt(options, "customer") ?? textAt(options, "customer", "id");
      // A user who has no customer id yet must not get everyone's subscriptions.
      if ("customer" in options && customer === null) return [];
      return listCopies(db, { kind, account, customer }, execute);
    },
  };
}
