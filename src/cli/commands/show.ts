import { Command } from "@commander-js/extra-typings";
import { isMadeUp } from "../../app/made-up.js";
import { changesOf } from "../../operate/changes.js";
import { afterSkip, maskedEvent, stateOf, statusOfRun } from "../../operate/in-words.js";
import { lookUpEvent, lookUpSubject, type EventReport, type SubjectReport } from "../../operate/lookup.js";
import { findNeverArrived, type NeverArrived } from "../../operate/never-arrived.js";
import type { RunDetail } from "../../operate/runs.sql.js";
import { searchSubject } from "../../operate/subject.sql.js";
import { maskSecrets, plural } from "../../util/text.js";
import { jsonOption, modeOption } from "../arguments.js";
import { eventSummary, printEvents } from "../event-table.js";
import { EXIT } from "../exit.js";
import { triggeredOption, withInboxToLookAt } from "../looking.js";
import { cellText, print, printJson, printTable } from "../output.js";

export const showCommand = new Command("show")
  .description("tell what became of an event, an object or a customer, and what never arrived")
  .argument("<id>", "an event, object, customer or user id, or an email address")
  .addOption(triggeredOption())
  .addOption(modeOption())
  .addOption(jsonOption())
  .addHelpText("after", "\nExamples:\n  stripe-inbox show evt_123\n  stripe-inbox show jenny@example.com")
  .action((text, { json }, command) =>
    withInboxToLookAt(command, async (services) => {
      const subject = await searchSubject(services.db, text);
      const one = await lookUpEvent(services.db, subject.text);
      if (one)
        return json
          ? printJson({ ...one, event: eventSummary(one.event), payload: maskedEvent(one.event) })
          : printEvent(one);

      const [story, neverArrived] = await Promise.all([
        lookUpSubject(services.db, subject, 100),
        findNeverArrived(services, subject),
      ]);
      if (story.events.length + story.copies.length === 0) process.exitCode = EXIT.failed;
      if (json) {
        const copies = story.copies.map((copy) => ({ ...copy, data: undefined, state: stateOf(copy) }));
        return printJson({ ...story, events: story.events.map(eventSummary), copies, neverArrived });
      }
      printSubject(subject.text, story);
      if (!isMadeUp(services.settings)) printNeverArrived(neverArrived);
    }),
  );

function printEvent({ event, twins, runs }: EventReport): void {
  printEvents([event]);
  print(
    "",
    `${event.source === "recovery" ? "Recovered, and delivered" : "Delivered"} ${plural(event.deliveries, "time")}.`,
  );
  if (twins.length > 0) print(`${event.twinOf ? "It is a twin of" : "Its twins are"} ${twins.join(", ")}.`);
  for (const { field, before, after } of changesOf(maskedEvent(event)))
    print(`Changed ${field}: ${before} -> ${after}`);
  if (runs.length === 0) print("It has no runs.");
  runs.forEach(printRun);
}

function printSubject(text: string, { events, isCut, copies, runs }: SubjectReport): void {
  if (events.length > 0) printEvents(events.toReversed());
  else print(`No event is stored for ${text}.`);
  if (isCut) print(`These are the latest ${events.length}. For more, use \`stripe-inbox events\` with --limit.`);
  if (copies.length > 0) {
    const describe = (state: object): string =>
      Object.entries(state)
        .flatMap(([name, value]) => (value ? `${name}: ${value}` : []))
        .join(", ");
    print("");
    printTable(
      ["kind", "id", "current state"],
      copies.map((copy) => [copy.kind, copy.id, describe(stateOf(copy))]),
    );
  }
  const users = new Set(runs.flatMap(({ userId }) => userId ?? []));
  if (users.size > 0) print("", `User: ${[...users].join(", ")}`);
  runs.filter(({ state, steps }) => state !== "done" || steps.some(({ error }) => error !== null)).forEach(printRun);
}

function printRun(run: RunDetail): void {
  print(
    "",
    `${run.handler}: ${statusOfRun(run)}${run.dueAt ? `, due ${cellText(run.dueAt)}` : ""} ` +
      `(${run.eventId ?? run.objectId}${run.userId === null ? "" : `, user ${run.userId}`})`,
    ...(run.state === "skipped" ? [`  ${run.error} ${afterSkip(run)}`] : []),
    ...run.steps.map(({ name, result, error }) =>
      error !== null
        ? `  went on without ${name}: ${cellText(error)}`
        : `  finished ${name ?? "a step with a once key"}${result ? ` -> ${cellText(maskSecrets(result))}` : ""}`,
    ),
    ...run.history.map(
      ({ number, outcome, startedAt, error }) =>
        `  attempt ${number}  ${cellText(new Date(startedAt))}  ${outcome}${error ? `: ${error}` : ""}`,
    ),
  );
}

function printNeverArrived(found: NeverArrived | null): void {
  if (!found)
    return print("", "With STRIPE_SECRET_KEY, this also names the events that Stripe has and the inbox lacks.");
  if (found.error) return print("", `Stripe could not be asked: ${found.error}`);
  const reach = found.searchedBackTo ? `back to ${cellText(found.searchedBackTo)}` : "of the last 30 days";
  if (!found.isNamed) return print("", `None of Stripe's events ${reach} names it.`);
  print("", `Of Stripe's events ${reach}, ${found.events.length > 0 ? "these never arrived:" : "none is missing."}`);
  if (found.events.length === 0) return;
  printTable(
    ["happened", "event", "type", "a handler needs it"],
    found.events.map(({ createdAt, id, type, needed }) => [createdAt, id, type, needed ? "yes" : "no"]),
  );
}
