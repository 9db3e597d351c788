import { Guard, type GuardOptions } from "./guard.js";
import { hasASecret } from "./names.js";
import type { SessionStore } from "./store.js";

export type { FallbackStore } from "./fallback.js";
export type { GuardOptions } from "./guard.js";
export type { Entry, SessionKey, SessionStore } from "./store.js";

/** Pass it as the SDK's `sessionStore`. It has the optional methods that its store has. */
export interface GuardedStore extends SessionStore {
  /** Try the whole backlog now, the fallback's too. True if none is left. */
  flush(): Promise<boolean>;
  /**
   * For a service that is shutting down: deliver for up to `ms` (5,000), and log what is left.
   * True if nothing is left only on this disk.
   */
  drain(ms?: number): Promise<boolean>;
}

/** Wrap a store so that a batch that it does not take waits, on disk and in a fallback, until it does. */
export function guard(store: SessionStore, options: GuardOptions): GuardedStore {
  check(store, options);
  const guarded = new Guard(store, options);
  return {
    append: (key, entries) => guarded.append(key, entries),
    load: (key) => guarded.load(key),
    flush: () => guarded.flush(),
    drain: (ms) => guarded.drain(ms),
    ...(store.listSessions && { listSessions: (project) => guarded.listSessions(project) }),
    ...(store.listSubkeys && { listSubkeys: (key) => guarded.listSubkeys(key) }),
    ...(store.delete && { delete: (key) => guarded.delete(key) }),
    ...(store.listSessionSummaries && {
      listSessionSummaries: store.listSessionSummaries.bind(store),
    }),
  };
}

/** For callers in plain JavaScript, and for what a type cannot say. */
function check(store: SessionStore, options: GuardOptions): void {
  if (typeof store?.append !== "function" || typeof store.load !== "function") {
    throw new TypeError("guard takes a store with append and load");
  }
  if (typeof options?.name !== "string" || !options.name) {
    throw new TypeError('guard needs the name of its store, as in guard(store, { name: "prod" })');
  }
  if (hasASecret(options.name)) {
    throw new TypeError("guard writes its name into every batch, so leave the password out of it");
  }
  const { fallback } = options;
  if (fallback === store) {
    throw new TypeError("the fallback is the store itself; give one that fails apart from it");
  }
  for (const method of ["append", "load", "listSessions", "delete"] as const) {
    if (fallback && typeof fallback[method] !== "function") {
      throw new TypeError(`a fallback is a store with ${method}`);
    }
  }
}
