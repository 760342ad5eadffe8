import { unescape } from "node:querystring";
import { printable } from "./text.js";

/** `fetch` refuses a URL with credentials, so they become a header. */
export function withoutCredentials(url: URL): { url: URL; headers: Record<string, string> } {
  const bare = Object.assign(new URL(url), { username: "", password: "" });
  const credentials = [url.username, url.password].map((part) => unescape(part)).join(":");
  return {
    url: bare,
    headers: credentials === ":" ? {} : { authorization: `Basic ${Buffer.from(credentials).toString("base64")}` },
  };
}

export function isLoopback({ hostname }: URL): boolean {
  return hostname === "localhost" || hostname === "[::1]" || /^127(\.\d+){3}$/.test(hostname);
}

/** About `maxBytes` of an answer's body, or what has come after `maxMs`, or before the connection broke. */
export async function startOfBody({ body }: Response, maxBytes: number, maxMs: number): Promise<string> {
  const chunks: Uint8Array[] = [];
  let bytes = 0;
  const sink = new WritableStream<Uint8Array>({
    write(chunk, controller) {
      chunks.push(chunk);
      if ((bytes += chunk.length) > maxBytes) controller.error();
    },
  });
  await body?.pipeTo(sink, { signal: AbortSignal.timeout(maxMs) }).catch(() => {});
  return Buffer.concat(chunks).toString();
}

/** The words of an answer, which may be an HTML page, in one line. */
export function summaryOfBody(body: string, maxLength: number): string {
  const isPage = body.trimStart().startsWith("<");
  const words = isPage ? body.replace(/<(style|script)\b[^]*?(<\/\1>|$)|<[^<>]*>/g, " ") : body;
  const line = printable(words.replace(/\s+/g, " ")).trim();
  return line.length > maxLength ? `${line.slice(0, maxLength)}…` : line;
}
