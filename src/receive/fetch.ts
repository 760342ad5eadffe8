import type { Answer } from "./answers.js";
import type { Delivery } from "./receiver.js";

export function fromRequest(request: Request): Delivery {
  return {
    method: request.method,
    header: (name) => request.headers.get(name) ?? undefined,
    body: request.bodyUsed ? null : (request.body ?? []),
  };
}

export function toResponse({ status, headers, body }: Answer): Response {
  return new Response(body, { status, headers });
}
