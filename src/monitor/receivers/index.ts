export { toSlack } from "./slack.js";
export { toPostHog, toRollbar, toSentry, type PostHog, type Rollbar, type Sentry } from "./trackers.js";
