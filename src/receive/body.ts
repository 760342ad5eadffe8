export type BodyProblem = "body_too_large" | "body_incomplete" | "body_already_read";

/** A request's bytes as they arrive. Null when something else has already consumed them. */
export type BodySource = AsyncIterable<Uint8Array> | Iterable<Uint8Array> | null;

const decoder = new TextDecoder();

/** Stops reading as soon as the body is known to be over the cap. */
export async function readBody(
  source: BodySource,
  declaredBytes: number,
  maxBytes: number,
): Promise<{ text: string } | BodyProblem> {
  if (source === null) return "body_already_read";
  if (declaredBytes > maxBytes) return "body_too_large";
  const chunks: Uint8Array[] = [];
  let bytes = 0;
  try {
    for await (const chunk of source) {
      bytes += chunk.length;
      if (bytes > maxBytes) return "body_too_large";
      chunks.push(chunk);
    }
  } catch {
    return "body_incomplete";
  }
  return { text: decoder.decode(Buffer.concat(chunks)) };
}
