import { styleText } from "node:util";
import { configure } from "safe-stable-stringify";
import { describeError, isError, printable, stackOf } from "../util/text.js";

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

/** It takes circular values too. */
const toJson = configure({ deterministic: false });

type Level = keyof Logger;

/** JSON lines on stderr, or plain lines when that is a terminal. */
export function defaultLogger(): Logger {
  const lineOf = process.stderr.isTTY ? plainLine : jsonLine;
  return loggerOf((level, fields, message) => {
    if (level !== "debug") process.stderr.write(`${lineOf(level, fields, message)}\n`);
  });
}

/** A logger that adds `fields` to each line, and cannot break its caller. */
export function withFields(logger: Logger, fields: object): Logger {
  return loggerOf((level, more, message) => {
    try {
      logger[level]({ ...fields, ...more }, message);
    } catch {
      // There is nowhere left to report it.
    }
  });
}

function loggerOf(write: (level: Level, fields: object, message: string | undefined) => void): Logger {
  const method = (level: Level) => (first: object | string, message?: string) => {
    if (typeof first === "string") write(level, {}, first);
    else if (isError(first)) write(level, { err: first }, message ?? first.message);
    else write(level, first, message);
  };
  return { debug: method("debug"), info: method("info"), warn: method("warn"), error: method("error") };
}

function jsonLine(level: Level, fields: object, msg: string | undefined): string | undefined {
  return toJson({ level, time: Date.now(), name: "stripe-inbox", ...fields, msg }, (_, value) =>
    isError(value) ? { type: value.name, message: describeError(value), stack: stackOf(value) } : value,
  );
}

function plainLine(level: Level, fields: object, message: string | undefined): string {
  const time = styleText("gray", new Date().toTimeString().slice(0, 8));
  const text = printable(message ?? jsonLine(level, fields, message) ?? "");
  return `${time} ${styleText(COLOURS[level], level.padEnd(5))} ${text}`;
}
