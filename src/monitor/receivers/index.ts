export { toSlack } from "./slack.js";
export { toPostHog, toRollbar, toSentry } from "./trackers.js";
