import { isUtf8 } from "node:buffer";

type BodyProblem = "body_too_large" | "body_incomplete" | "body_already_read" | "overloaded";

/** A request's bytes as they arrive. Null when something else has already consumed them. */
export type BodySource = AsyncIterable<Uint8Array> | Iterable<Uint8Array> | null;

/** The bodies that are still arriving may together hold this many times the cap on one. */
const ROOM = 16;

/** What it costs to keep a chunk, however small. */
const CHUNK_BYTES = 256;

const decoder = new TextDecoder();

/** `bytes` is `text` in UTF-8. */
export interface Body {
  text: string;
  bytes: Uint8Array;
}

/** Decoding drops a byte order mark and replaces what is not UTF-8. Only then are the bytes made anew. */
function bodyOf(bytes: Buffer): Body {
  const text = decoder.decode(bytes);
  return { text, bytes: isUtf8(bytes) && bytes[0] !== 0xef ? bytes : Buffer.from(text) };
}

interface Arriving {
  chunks: Uint8Array[];
  bytes: number;
}

/** Reads bodies, from senders that nothing is known about yet, in bounded memory. */
export class BodyReader {
  /** Oldest first. */
  readonly #arriving = new Set<Arriving>();
  #bytes = 0;

  constructor(private readonly maxBytes: number) {}

  /** Stops reading as soon as the body is known to be over the cap. */
  async read(source: BodySource, declaredBytes: number): Promise<Body | BodyProblem> {
    if (source === null) return "body_already_read";
    if (declaredBytes > this.maxBytes) return "body_too_large";
    const body: Arriving = { chunks: [], bytes: 0 };
    this.#arriving.add(body);
    try {
      for await (const chunk of source) {
        if (!this.#arriving.has(body)) break;
        if (body.bytes + chunk.length > this.maxBytes) return "body_too_large";
        this.#keep(body, chunk);
      }
      return this.#arriving.has(body) ? bodyOf(Buffer.concat(body.chunks)) : "overloaded";
    } catch {
      return "body_incomplete";
    } finally {
      this.#drop(body);
    }
  }

  /** When room runs out the slowest senders lose theirs, so they cannot keep Stripe's deliveries out. */
  #keep(body: Arriving, chunk: Uint8Array): void {
    body.chunks.push(chunk);
    body.bytes += chunk.length;
    this.#bytes += chunk.length + CHUNK_BYTES;
    for (const oldest of this.#arriving) {
      if (this.#bytes <= ROOM * this.maxBytes) return;
      this.#drop(oldest);
    }
  }

  #drop(body: Arriving): void {
    if (this.#arriving.delete(body)) this.#bytes -= body.bytes + CHUNK_BYTES * body.chunks.length;
    body.chunks = [];
  }
}
