import { styleText } from "node:util";
import { pino } from "pino";
import { textAt } from "../util/json.js";
import { printable } from "../util/text.js";

export interface LogMethod {
  (message: string): void;
  (fields: object, message?: string): void;
}

/** The part of pino's interface that the inbox uses. */
export interface Logger {
  debug: LogMethod;
  info: LogMethod;
  warn: LogMethod;
  error: LogMethod;
}

const COLOURS = { debug: "gray", info: "green", warn: "yellow", error: "red" } as const;

/** JSON lines on stderr, or plain lines when that is a terminal. */
export function defaultLogger(): Logger {
  const options = { name: "stripe-inbox", base: {}, formatters: { level: (level: string) => ({ level }) } };
  return pino(options, process.stderr.isTTY ? { write: writePlain } : process.stderr);
}

/** A logger that adds `fields` to each line, and cannot break its caller. */
export function withFields(logger: Logger, fields: object): Logger {
  const method = (level: keyof typeof COLOURS) => (first: object | string, message?: string) => {
    try {
      if (typeof first === "string") logger[level](fields, first);
      else logger[level]({ ...fields, ...(first instanceof Error ? { err: first } : first) }, message);
    } catch {
      // There is nowhere left to report it.
    }
  };
  return { debug: method("debug"), info: method("info"), warn: method("warn"), error: method("error") };
}

function writePlain(json: string): void {
  const line: unknown = JSON.parse(json);
  const [level, colour] = Object.entries(COLOURS).find(([name]) => name === textAt(line, "level")) ?? ["info", "green"];
  const time = styleText("gray", new Date().toTimeString().slice(0, 8));
  process.stderr.write(`${time} ${styleText(colour, level.padEnd(5))} ${printable(textAt(line, "msg") ?? json)}\n`);
}
