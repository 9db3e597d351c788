/** The lines that `guard` writes to a service's log. fleetui's `logs` setting knows them. */

import { type Batch, endOf } from "./batch.js";
import type { SessionKey } from "./store.js";

/** A failure that `guard` itself describes, so its message holds no prompt or password. */
export class GuardError extends Error {}

/** An adapter's message could quote anything, so only the error's type and place are given. */
export function causeOf(error: unknown): string {
  if (error instanceof GuardError) return error.message;
  if (!(error instanceof Error)) return `a thrown ${typeof error}`;
  const code = "code" in error && /^\w{1,40}$/.test(String(error.code)) ? ` ${error.code}` : "";
  const at = error.stack?.indexOf(error.message) ?? -1;
  const frames = at < 0 ? "" : (error.stack?.slice(at + error.message.length) ?? "");
  const place = /^ {4}at .*?([^/\s]+:\d+):\d+\)?$/m.exec(frames)?.[1];
  return `${error.constructor.name}${code}${place ? ` at ${place}` : ""}`;
}

export class Reports {
  readonly #log: (line: string) => void;
  #isFallbackDown = false;

  constructor(log: (line: string) => void) {
    this.#log = log;
  }

  kept(key: SessionKey, isInFallback: boolean, cause: string): void {
    const where = isInFallback ? "in the fallback" : "on disk";
    this.#say(`session ${key.sessionId}: kept ${where} by guard: ${cause}`);
  }

  /** The last `uuid` lets a node see if they are delivered after all. */
  leftAtExit(key: SessionKey, batches: Batch[]): void {
    const entries = batches.flatMap((batch) => batch.entries);
    const size = `${entries.length} ${entries.length === 1 ? "entry" : "entries"}`;
    const last = endOf(entries);
    const what = `${size}${last ? ` up to ${last}` : ""}${key.subpath ? ` in ${key.subpath}` : ""}`;
    this.#say(`session ${key.sessionId}: left undelivered by guard at exit: ${what}`);
  }

  /** One line for each of its outages. */
  fallbackAnswered(cause: string | null): void {
    if (cause && !this.#isFallbackDown) this.#say(`guard goes on without its fallback: ${cause}`);
    this.#isFallbackDown = cause !== null;
  }

  failed(work: string, error: unknown): void {
    this.#say(`guard failed at ${work}: ${causeOf(error)}`);
  }

  #say(line: string): void {
    try {
      this.#log(line);
    } catch {
      // A logger that has been closed must not cost a batch.
    }
  }
}
