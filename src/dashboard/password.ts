import { createHmac } from "node:crypto";
import type { Services } from "../app/services.js";
import { sameSecret, unwrap } from "../util/secrets.js";
import { digest } from "../util/text.js";
import { cookieFor, cookieIn } from "./cookies.js";

/** After this many wrong passwords, one is judged in each `GUESS_MS`. */
const FREE_GUESSES = 5;
const GUESS_MS = 2000;
const MAX_KNOWN_CLIENTS = 1000;
const STRANGERS = "strangers";
const COOKIE = "stripe_inbox_signed_in";

export function dashboardPassword(): string {
  return unwrap(process.env.STRIPE_INBOX_DASHBOARD_PASSWORD);
}

/**
 * HTTP Basic, with a limit on guesses. Strangers share one limit, since their addresses cannot be trusted. It does not
 * touch a browser that has the cookie, nor a client such as Prometheus that has signed in before.
 */
export function checkPassword({ host, monitor }: Services, { headers }: Request): true | Response {
  const password = dashboardPassword();
  if (!password)
    return new Response("The dashboard is off. Set STRIPE_INBOX_DASHBOARD_PASSWORD to turn it on.\n", { status: 404 });
  const credentials = /^Basic (.+)$/i.exec(headers.get("authorization") ?? "")?.[1];
  if (!credentials) return askForPassword();

  const [user = "", given = ""] = Buffer.from(credentials, "base64").toString().split(/:(.*)/s);
  const { guessesUntil } = host.memory;
  const client = sameSecret(cookieIn(headers, COOKIE) ?? "", proofOfSignIn())
    ? COOKIE
    : digest(user, headers.get("user-agent"));
  const limit = client === COOKIE || guessesUntil.has(client) ? client : STRANGERS;
  const busyUntil = Math.max(guessesUntil.get(limit) ?? 0, Date.now());
  if (busyUntil - Date.now() > (FREE_GUESSES - 1) * GUESS_MS) {
    return new Response("Too many wrong passwords have been tried. Wait a moment.\n", {
      status: 429,
      headers: { "retry-after": String(GUESS_MS / 1000) },
    });
  }

  if (sameSecret(given, password)) {
    if (!guessesUntil.has(client) && guessesUntil.size < MAX_KNOWN_CLIENTS) guessesUntil.set(client, 0);
    return true;
  }
  guessesUntil.set(limit, busyUntil + GUESS_MS);
  monitor.log.warn(
    { from: headers.get("x-forwarded-for")?.slice(0, 100) },
    "A wrong password was tried on the dashboard.",
  );
  return askForPassword();
}

/** It only exempts a browser from the strangers' limit. Every request still needs the password. */
export function signedInCookie(base: string): string {
  return cookieFor(base, COOKIE, proofOfSignIn());
}

function proofOfSignIn(): string {
  return createHmac("sha256", dashboardPassword()).update(COOKIE).digest("hex");
}

function askForPassword(): Response {
  return new Response("Sign in with any user name and the dashboard's password.\n", {
    status: 401,
    headers: { "www-authenticate": 'Basic realm="stripe-inbox", charset="UTF-8"' },
  });
}
