// Adds to `Date` the seconds that are in the clock's file. It is loaded before any other code: see clock.js.
const { openSync, readSync } = require("node:fs");
const { ServerResponse } = require("node:http");

const file = openSync(process.env.TEST_CLOCK_FILE);
const buffer = Buffer.alloc(32);
const realNow = Date.now;

function shiftedNow() {
  const seconds = Number(buffer.toString("latin1", 0, readSync(file, buffer, 0, buffer.length, 0)));
  return realNow() + Math.round(seconds * 1000);
}

Date.now = shiftedNow;
globalThis.Date = Date.prototype.constructor = new Proxy(Date, {
  construct: (RealDate, args, Subclass) => Reflect.construct(RealDate, args.length > 0 ? args : [Date.now()], Subclass),
});

// Node takes this header from the real clock, and the inbox takes Stripe's time from it.
const writeHead = Reflect.get(ServerResponse.prototype, "writeHead");
ServerResponse.prototype.writeHead = function (...args) {
  if (!this.hasHeader("date")) this.setHeader("date", new Date(shiftedNow()).toUTCString());
  return writeHead.apply(this, args);
};
