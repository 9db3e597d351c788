/** The second store, in which a batch outlasts its pod. docs/spool.md has the layout. */

import { randomBytes } from "node:crypto";
import { acceptedAt, type Batch, contentOf, digest, parse, streamId } from "./batch.js";
import { isSameName, mayBeWitnessed } from "./names.js";
import { causeOf, GuardError, type Reports } from "./reports.js";
import {
  type Entry,
  entriesAmong,
  keyOf,
  partsOf,
  type SessionKey,
  type SessionStore,
} from "./store.js";
import { forEach, TIMED_OUT, within } from "./waiting.js";

const BATCHES = "fleetui-batches-v2";
const DELETED = "fleetui-deleted-v2";
const WITNESSES = "fleetui-witnesses-v2";
const TIMEOUT = 3_000;
/** How long a request waits for all of its reads there together. */
const LOOKUP_TIMEOUT = 5_000;
/** For this long, a fallback that has timed out is not waited for again. */
const REST = 5_000;
const CLAIM_FOR = 30_000;
const WITNESSES_KEPT = 100;
const WITNESSES_TRIED = 5;
const ASK_AGAIN_AFTER = 10_000;
const TOMBSTONES_LAST = 7 * 86_400_000;
const EXPIRE_EVERY = 3_600_000;
const NO_ANSWER = "the fallback did not answer in time";

/** The deadline of work that no request waits for. */
export const NEVER = Number.POSITIVE_INFINITY;

export type FallbackStore = SessionStore & Required<Pick<SessionStore, "listSessions" | "delete">>;

export class FallbackDown extends GuardError {}

export interface FallbackBatch extends Batch {
  /** The process whose claim to deliver it is the earliest that still stands. */
  claimant: string | undefined;
}

/** For a request that begins now. */
export function lookupDeadline(): number {
  return performance.now() + LOOKUP_TIMEOUT;
}

/** A listing is searched by its start: first for the session, then for the stream. */
export function batchId(key: SessionKey, name: string): string {
  const session = digest(key.sessionId).slice(0, 12);
  return asUuid(session + streamId(key).slice(0, 4) + digest(name).slice(0, 16));
}

export function witnessesId(storeName: string): string {
  return asUuid(digest(storeName).padEnd(32, "0"));
}

function asUuid(digits: string): string {
  return digits.replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

export function claimantOf(entries: Entry[], now = Date.now()): string | undefined {
  let standing: string[] = [];
  for (const { type, by, until } of entries) {
    if (type !== "fleetui.claim" || typeof by !== "string" || typeof until !== "number") continue;
    if (!until) standing = standing.filter((other) => other !== by);
    else if (until * 1000 > now) standing.push(by);
  }
  return standing[0];
}

/**
 * One store's batches in a fallback. A call ends soon, and throws `FallbackDown` if it fails or
 * its `deadline` passes.
 */
export class Fallback {
  readonly #store: FallbackStore;
  readonly #guarded: SessionStore;
  readonly #name: string;
  readonly #reports: Reports;
  readonly #claimant = randomBytes(8).toString("hex");
  readonly #proven = new Set<string>();
  readonly #unprovenUntil = new Map<string, number>();
  #headers = new Map<string, Batch>();
  #restsUntil = 0;
  #nextExpiry = 0;

  constructor(store: FallbackStore, guarded: SessionStore, name: string, reports: Reports) {
    this.#store = store;
    this.#guarded = guarded;
    this.#name = name;
    this.#reports = reports;
  }

  async put(batch: Batch, claimFor = 0): Promise<void> {
    const id = batchId(batch.key, batch.name);
    const entry = { type: "fleetui.batch", uuid: id, name: batch.name, text: contentOf(batch) };
    const claims = claimFor ? [this.#claim(Date.now() + claimFor)] : [];
    await this.#append(BATCHES, id, [entry, ...claims]);
  }

  async ofStream(key: SessionKey, deadline = NEVER): Promise<FallbackBatch[]> {
    const ids = await this.#list(batchId(key, "").slice(0, 18), deadline);
    const read = await forEach(ids, (id) => this.#read(id, deadline));
    const found = read.flatMap((batch) => batch ?? []);
    const ofKey = found.filter((batch) => streamId(batch.key) === streamId(key));
    return this.#ours(ofKey, deadline);
  }

  /** This store's batches, or those of one session, without their entries. */
  async waiting(sessionId?: string, deadline = NEVER): Promise<Batch[]> {
    const start = sessionId ? batchId(keyOf("", sessionId), "").slice(0, 13) : "";
    const known = new Map<string, Batch>();
    await forEach(await this.#list(start, deadline), async (id) => {
      const batch = this.#headers.get(id) ?? (await this.#read(id, deadline));
      if (!batch) return;
      const header = { ...batch, entries: [] };
      known.set(id, header);
      this.#headers.set(id, header);
    });
    if (!sessionId) this.#headers = new Map(known);
    return this.#ours([...known.values()], deadline);
  }

  /** Whether this process may deliver these. Two that did at once would store them twice. */
  async claim(batches: FallbackBatch[]): Promise<boolean> {
    if (batches.some(({ claimant }) => claimant && claimant !== this.#claimant)) return false;
    const [first] = batches.toSorted((one, other) => (one.name < other.name ? -1 : 1));
    if (!first || first.claimant) return true;
    const id = batchId(first.key, first.name);
    await this.#append(BATCHES, id, [this.#claim(Date.now() + CLAIM_FOR)]);
    return (await this.#read(id))?.claimant === this.#claimant;
  }

  /** Take back this process's claims on a stream that it could not deliver. */
  async release(key: SessionKey): Promise<void> {
    for (const { name, claimant } of await this.ofStream(key)) {
      if (claimant !== this.#claimant) continue;
      await this.#append(BATCHES, batchId(key, name), [this.#claim(0)]);
    }
  }

  /**
   * In this order. Each leaves a tombstone, for the pod that still has it on disk. A delivered one
   * does too: its session may be deleted before that pod tries again.
   */
  async remove(batches: Batch[]): Promise<void> {
    const ids = batches.map(({ key, name }) => batchId(key, name));
    await forEach(ids, (id) => this.#append(DELETED, id, [{ type: "fleetui.deleted" }]));
    for (const id of ids) await this.#delete(BATCHES, id);
  }

  /** Whether a batch that is not here was delivered or deleted. `wasTaken` if it once was here. */
  async isRemoved({ key, name }: Batch, wasTaken: boolean, deadline = NEVER): Promise<boolean> {
    // Its tombstone may have expired.
    if (wasTaken && acceptedAt(name) < Date.now() - TOMBSTONES_LAST) return true;
    return (await this.#load(DELETED, batchId(key, name), deadline)).length > 0;
  }

  /** Does nothing if it has lately been done. */
  async expireTombstones(): Promise<void> {
    if (performance.now() < this.#nextExpiry) return;
    this.#nextExpiry = performance.now() + EXPIRE_EVERY;
    const listed = await this.#call(() => this.#store.listSessions(DELETED));
    const old = listed.filter(({ mtime }) => mtime > 0 && mtime < Date.now() - TOMBSTONES_LAST);
    await forEach(old, ({ sessionId }) => this.#delete(DELETED, sessionId));
  }

  async addWitness(key: SessionKey, uuid: string): Promise<void> {
    const id = witnessesId(this.#name);
    if ((await this.#load(WITNESSES, id)).length >= WITNESSES_KEPT) {
      await this.#delete(WITNESSES, id);
    }
    await this.#append(WITNESSES, id, [{ type: "fleetui.witness", key: partsOf(key), has: uuid }]);
  }

  async #ours<T extends Batch>(batches: T[], deadline: number): Promise<T[]> {
    const ours = new Set<string>();
    for (const name of new Set(batches.map((batch) => batch.store))) {
      if (await this.#isOurs(name, deadline)) ours.add(name);
    }
    return batches.filter((batch) => ours.has(batch.store));
  }

  /** Throws whatever the guarded store does, if that has to be asked. */
  async #isOurs(name: string, deadline: number): Promise<boolean> {
    if (this.#proven.has(name) || isSameName(name, this.#name)) return true;
    const wasJustAsked = performance.now() < (this.#unprovenUntil.get(name) ?? 0);
    if (wasJustAsked || !mayBeWitnessed(name)) return false;
    const witnesses = await this.#load(WITNESSES, witnessesId(name), deadline);
    for (const { key, has } of witnesses.slice(-WITNESSES_TRIED).reverse()) {
      if (!Array.isArray(key) || typeof has !== "string") continue;
      const stored = entriesAmong(await this.#guarded.load(keyOf(key[0], key[1], key[2])));
      if (stored.some(({ uuid }) => uuid === has)) {
        this.#proven.add(name);
        return true;
      }
    }
    this.#unprovenUntil.set(name, performance.now() + ASK_AGAIN_AFTER);
    return false;
  }

  async #list(start: string, deadline: number): Promise<string[]> {
    const listed = await this.#call(() => this.#store.listSessions(BATCHES), deadline);
    return listed.map(({ sessionId }) => sessionId).filter((id) => id.startsWith(start));
  }

  async #read(id: string, deadline = NEVER): Promise<FallbackBatch | null> {
    const entries = await this.#load(BATCHES, id, deadline);
    if (entries.length && entries.every(({ type }) => type === "fleetui.claim")) {
      await this.#delete(BATCHES, id, deadline); // They came just after their batch had gone.
    }
    const entry = entries.find(({ type }) => type === "fleetui.batch");
    const batch = entry && parse(String(entry.name), String(entry.text));
    return batch ? { ...batch, claimant: claimantOf(entries) } : null;
  }

  #claim(until: number): Entry {
    return { type: "fleetui.claim", by: this.#claimant, until: until / 1000 };
  }

  #append(project: string, id: string, entries: Entry[]): Promise<void> {
    return this.#call(() => this.#store.append(keyOf(project, id), entries));
  }

  async #load(project: string, id: string, deadline = NEVER): Promise<Entry[]> {
    return entriesAmong(await this.#call(() => this.#store.load(keyOf(project, id)), deadline));
  }

  #delete(project: string, id: string, deadline = NEVER): Promise<void> {
    return this.#call(() => this.#store.delete(keyOf(project, id)), deadline);
  }

  async #call<T>(call: () => Promise<T>, deadline = NEVER): Promise<T> {
    let cause = NO_ANSWER;
    const patience = Math.min(TIMEOUT, deadline - performance.now());
    if (patience > 0 && performance.now() >= this.#restsUntil) {
      try {
        const result = await within(patience, call());
        if (result !== TIMED_OUT) {
          this.#reports.fallbackAnswered(null);
          return result;
        }
        if (patience === TIMEOUT) this.#restsUntil = performance.now() + REST;
      } catch (error) {
        cause = `the fallback failed: ${causeOf(error)}`;
      }
    }
    this.#reports.fallbackAnswered(cause);
    throw new FallbackDown(cause);
  }
}

/** `Fallback` has reported the failure already, so a caller that can do without it goes on. */
export function unlessDown<T>(otherwise: T): (error: unknown) => T {
  return (error) => {
    if (error instanceof FallbackDown) return otherwise;
    throw error;
  };
}
