/** The second store, in which a batch outlasts its pod. docs/spool.md has the layout. */

import { randomBytes } from "node:crypto";
import { type Batch, contentOf, digest, parse, streamId } from "./batch.js";
import { causeOf, GuardError, type Reports } from "./reports.js";
import { type Entry, keyOf, partsOf, type SessionKey, type SessionStore } from "./store.js";
import { TIMED_OUT, within } from "./waiting.js";

const BATCHES = "fleetui-batches-v2";
const DELETED = "fleetui-deleted-v2";
const WITNESSES = "fleetui-witnesses-v2";
const TIMEOUT = 3_000;
/** For this long, a fallback that has timed out is not waited for again. */
const REST = 5_000;
const CLAIM_FOR = 30_000;
const WITNESSES_KEPT = 100;

export type FallbackStore = SessionStore & Required<Pick<SessionStore, "listSessions" | "delete">>;

export class FallbackDown extends GuardError {}

export interface FallbackBatch extends Batch {
  /** The process whose claim to deliver it is the earliest that still stands. */
  claimant: string | undefined;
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

/** One store's batches in a fallback. A call ends soon, and throws `FallbackDown` if it fails. */
export class Fallback {
  readonly #store: FallbackStore;
  readonly #name: string;
  readonly #reports: Reports;
  readonly #claimant = randomBytes(8).toString("hex");
  #headers = new Map<string, Batch>();
  #restsUntil = 0;

  constructor(store: FallbackStore, name: string, reports: Reports) {
    this.#store = store;
    this.#name = name;
    this.#reports = reports;
  }

  async put(batch: Batch, claimFor = 0): Promise<void> {
    const id = batchId(batch.key, batch.name);
    const entry = { type: "fleetui.batch", uuid: id, name: batch.name, text: contentOf(batch) };
    const claims = claimFor ? [this.#claim(Date.now() + claimFor)] : [];
    await this.#append(BATCHES, id, [entry, ...claims]);
  }

  async ofStream(key: SessionKey): Promise<FallbackBatch[]> {
    const found: FallbackBatch[] = [];
    for (const id of await this.#list(batchId(key, "").slice(0, 18))) {
      const batch = await this.#read(id);
      if (batch?.store === this.#name && streamId(batch.key) === streamId(key)) found.push(batch);
    }
    return found;
  }

  /** This store's batches, or those of one session, without their entries. */
  async waiting(sessionId?: string): Promise<Batch[]> {
    const start = sessionId ? batchId(keyOf("", sessionId), "").slice(0, 13) : "";
    const known = new Map<string, Batch>();
    for (const id of await this.#list(start)) {
      const batch = this.#headers.get(id) ?? (await this.#read(id));
      if (batch) known.set(id, { ...batch, entries: [] });
    }
    if (!sessionId) this.#headers = known;
    return [...known.values()].filter((batch) => batch.store === this.#name);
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

  async remove(batches: Batch[]): Promise<void> {
    for (const { key, name } of batches) await this.#delete(BATCHES, batchId(key, name));
  }

  /** Remove a deleted session's batches, and tell the pods that still have them on disk. */
  async revoke(batches: Batch[]): Promise<void> {
    for (const { key, name } of batches) {
      await this.#append(DELETED, batchId(key, name), [{ type: "fleetui.deleted" }]);
    }
    await this.remove(batches);
  }

  async isRevoked({ key, name }: Batch): Promise<boolean> {
    return (await this.#load(DELETED, batchId(key, name))).length > 0;
  }

  async addWitness(key: SessionKey, uuid: string): Promise<void> {
    const id = witnessesId(this.#name);
    if ((await this.#load(WITNESSES, id)).length >= WITNESSES_KEPT) {
      await this.#delete(WITNESSES, id);
    }
    await this.#append(WITNESSES, id, [{ type: "fleetui.witness", key: partsOf(key), has: uuid }]);
  }

  async #list(start: string): Promise<string[]> {
    const listed = await this.#call(() => this.#store.listSessions(BATCHES));
    return listed.map(({ sessionId }) => sessionId).filter((id) => id.startsWith(start));
  }

  async #read(id: string): Promise<FallbackBatch | null> {
    const entries = await this.#load(BATCHES, id);
    if (entries.length && entries.every(({ type }) => type === "fleetui.claim")) {
      await this.#delete(BATCHES, id); // They came just after their batch had gone.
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

  async #load(project: string, id: string): Promise<Entry[]> {
    return (await this.#call(() => this.#store.load(keyOf(project, id)))) ?? [];
  }

  #delete(project: string, id: string): Promise<void> {
    return this.#call(() => this.#store.delete(keyOf(project, id)));
  }

  async #call<T>(call: () => Promise<T>): Promise<T> {
    let cause = "the fallback did not answer in time";
    if (performance.now() >= this.#restsUntil) {
      try {
        const result = await within(TIMEOUT, call());
        if (result !== TIMED_OUT) {
          this.#reports.fallbackAnswered(null);
          return result;
        }
        this.#restsUntil = performance.now() + REST;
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
