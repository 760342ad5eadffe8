// Adds to `Date` the seconds that are in the clock's file. It is loaded before any other code: see clock.js.
const { openSync, readSync } = require("node:fs");

const file = openSync(process.env.TEST_CLOCK_FILE);
const buffer = Buffer.alloc(32);
const realNow = Date.now;

Date.now = () => {
  const seconds = Number(buffer.toString("latin1", 0, readSync(file, buffer, 0, buffer.length, 0)));
  return realNow() + Math.round(seconds * 1000);
};

globalThis.Date = Date.prototype.constructor = new Proxy(Date, {
  construct: (RealDate, args, Subclass) => Reflect.construct(RealDate, args.length > 0 ? args : [Date.now()], Subclass),
});
