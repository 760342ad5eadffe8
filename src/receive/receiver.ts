import type { Services } from "../app/services.js";
import { missingToReceive } from "../app/settings.js";
import { readEnvelope, type Envelope } from "../events/envelope.js";
import { reportStoreFailure } from "../monitor/monitor.js";
import { loadTracing, traceDelivery } from "../monitor/tracing.js";
import { runsFor } from "../routing/runs-for-event.js";
import { codeOf } from "../util/errors.js";
import { describeError } from "../util/text.js";
import { answer, type Answer, type Reason } from "./answers.js";
import { Batcher } from "./batcher.js";
import { BodyReader, type Body, type BodySource } from "./body.js";
import { noticesAbout, recordNotice, type Notice } from "./notices.js";
import { checkSignature } from "./signature.js";
import { toRow, type Stored } from "./store.sql.js";

/** Refusals are always counted, but a flood of them must not fill the disk with log lines. */
const REFUSALS_LOGGED_PER_MINUTE = 20;

/** These refusals pass by themselves, or have an alert of their own. */
const PASSING = new Set<Reason>(["method_not_allowed", "body_incomplete", "store_unavailable", "overloaded"]);

/** A request, whatever framework it came through. */
export interface Delivery {
  method: string | undefined;
  header(name: string): string | undefined;
  body: BodySource;
  /** It has no signature, because the platform has made sure that it comes from Stripe. */
  trusted?: boolean;
}

/** From bytes to a verified, stored event, and the answer. */
export class Receiver {
  readonly #bodies: BodyReader;
  readonly #batcher: Batcher;
  readonly #missingSetting: Error | undefined;

  constructor(private readonly services: Services) {
    this.#bodies = new BodyReader(services.settings.maxBodyBytes);
    this.#batcher = new Batcher(services.db, services.registry.set.id, services.ready);
    this.#missingSetting = missingToReceive(services.settings);
  }

  /** Resolves when no event is waiting to be stored. */
  idle(): Promise<void> {
    return this.#batcher.idle();
  }

  async receive(delivery: Delivery): Promise<Answer> {
    const reason = await this.#decide(delivery);
    const { counters } = this.services.monitor;
    const answered = answer(reason);
    counters.delivery(reason);
    if (answered.status === 200) counters.fromStripe(null);
    else if (!PASSING.has(reason) && seemsFromStripe(delivery)) counters.fromStripe(reason);
    return answered;
  }

  async #decide(delivery: Delivery): Promise<Reason> {
    const { secrets, maxBodyBytes, noDatabase, noKey } = this.services.settings;
    const missingSetting = delivery.trusted ? (noDatabase ?? noKey) : this.#missingSetting;
    if (delivery.method !== "POST") return "method_not_allowed";
    if (missingSetting) return this.#refuse("not_configured", () => missingSetting.message);

    const body = await this.#bodies.read(delivery.body, Number(delivery.header("content-length")));
    if (typeof body === "string") {
      const causes = {
        body_too_large: `Its body is over ${maxBodyBytes} bytes. If it came from Stripe, raise maxBodyBytes.`,
        body_incomplete: "Its sender stopped before the end of the body.",
        overloaded: "Too many large bodies are arriving at once, and this was the slowest.",
        body_already_read:
          "The request body was already parsed. Mount the inbox before express.json() or any other body parser " +
          "(NestJS: rawBody: true; Next.js Pages Router: bodyParser: false; middy: no httpJsonBodyParser).",
      };
      return this.#refuse(body, () => causes[body]);
    }

    try {
      const rejection =
        !delivery.trusted && (await checkSignature(body.text, delivery.header("stripe-signature"), secrets));
      if (rejection) {
        const alert = seemsFromStripe(delivery) ? "signature_rejected" : undefined;
        return await this.#refuse(rejection.reason, () => rejection.explain(), alert);
      }
    } catch (error) {
      const cause = `This runtime cannot compute a signature (${describeError(error)}). The secret is not the cause.`;
      return this.#refuse("verification_failed", () => cause, "signature_rejected");
    }

    const envelope = readEnvelope(body.text);
    if (!envelope) {
      return this.#refuse(
        "not_an_event",
        () => "It is signed, but is not a Stripe event: JSON with an id, a type and a creation time.",
        "signature_rejected",
      );
    }
    return envelope.livemode === !this.services.db.livemode ? this.#otherMode(envelope) : this.#store(envelope, body);
  }

  async #otherMode({ id, type, livemode, account }: Envelope): Promise<Reason> {
    if (!livemode && account) {
      // Stripe sends these to live Connect endpoints on purpose.
      this.services.monitor.log.info({ event: id, type }, `ignored ${id}: a test event of a connected account`);
      return "test_event_ignored";
    }
    const [its, ours] = livemode ? ["live", "test"] : ["test", "live"];
    const cause =
      `${id} is a ${its} event, and this is a ${ours} inbox. ` + "Give each mode its own endpoint, secret and inbox.";
    return this.#refuse("mode_mismatch", () => cause, "mode_mismatch");
  }

  async #store(envelope: Envelope, { text: body, bytes }: Body): Promise<Reason> {
    const { db, registry, migrated } = this.services;
    const runs = runsFor(registry, envelope, body);
    const notices = noticesAbout(this.services, envelope);
    // Its first start takes longer than a delivery may wait for the database.
    if (db.embedded) await migrated().catch(() => {});
    await loadTracing();
    const storing = traceDelivery(envelope, (trace) =>
      this.#batcher.store(toRow({ envelope, body, source: "webhook", runs, trace }, bytes)),
    );
    // An event that has no runs of its own can still wake one that waits for its customer.
    return this.#afterStoring(storing, {
      id: envelope.id,
      type: envelope.type,
      notices,
      wakes: runs.length > 0 || envelope.customerId !== null,
    });
  }

  /** Apart from `#store`, so that the parsed event is not kept while the database works. */
  async #afterStoring(
    storing: Promise<Stored>,
    { id, type, notices, wakes }: { id: string; type: string; notices: Notice[]; wakes: boolean },
  ): Promise<Reason> {
    const { monitor, newRuns } = this.services;
    try {
      const stored = await storing;
      if (wakes) newRuns.ring();
      for (const notice of notices) await recordNotice(this.services, notice);

      if (stored === "clash") {
        monitor.log.warn(
          { event: id, type },
          `${id} came again as ${type}, but is stored with another type or object. ` +
            "It counts as a duplicate and runs nothing. If you made this event yourself, give it a new id.",
        );
        return "duplicate";
      }
      const reason = stored === "new" ? "stored" : stored;
      monitor.log.info({ event: id, type, reason }, `${reason} ${id} ${type}`);
      return reason;
    } catch (error) {
      if (["schema_too_new", "wrong_account"].includes(codeOf(error) ?? ""))
        return this.#refuse("not_configured", () => describeError(error));
      reportStoreFailure(monitor, error);
      return this.#refuse(codeOf(error) === "overloaded" ? "overloaded" : "store_unavailable", () =>
        describeError(error),
      );
    }
  }

  async #refuse(
    reason: Reason,
    explain: () => string | Promise<string>,
    alert?: "signature_rejected" | "mode_mismatch",
  ): Promise<Reason> {
    const { log, alerts } = this.services.monitor;
    const minute = Math.floor(Date.now() / 60_000);
    const { refusals } = this.services.host.memory;
    let recent = refusals.get(reason);
    if (recent?.minute !== minute) refusals.set(reason, (recent = { minute, logged: 0, cause: "" }));

    if (recent.logged++ < REFUSALS_LOGGED_PER_MINUTE) {
      recent.cause = await explain();
      log[answer(reason).status >= 500 ? "error" : "warn"](
        { reason },
        `Refused a delivery (${reason}). ${recent.cause}`,
      );
    }
    if (alert) alerts.raise({ kind: alert, message: `A delivery was refused (${reason}). ${recent.cause}` }, reason);
    return reason;
  }
}

/** Anyone can claim this: it only keeps scanners from raising alarms. A proxy may drop the signature, not the agent. */
function seemsFromStripe(delivery: Delivery): boolean {
  return (
    delivery.trusted === true ||
    /v1=/.test(delivery.header("stripe-signature") ?? "") ||
    (delivery.header("user-agent") ?? "").startsWith("Stripe/")
  );
}
