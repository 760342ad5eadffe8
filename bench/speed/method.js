// Calls one of the inbox's methods, or queries a view, and prints how many milliseconds that took.
import inbox from "./calls.config.js";

const [name, values] = process.argv.slice(2);
const owner = { objects: inbox.objects, pool: inbox.pool }[name.split(".")[0]] ?? inbox;
await inbox.start();
const began = performance.now();
await owner[name.split(".").at(-1)](...JSON.parse(values));
console.log(performance.now() - began);
await inbox.stop();
