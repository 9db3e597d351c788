/** A store that spools each batch to disk before it tries the store that it wraps. */

import { setTimeout as sleep } from "node:timers/promises";
import { acceptedAt, type Batch, endOf, newName, streamId } from "./batch.js";
import { drainAtExit, withABacklog } from "./exit.js";
import { Fallback, type FallbackStore, lookupDeadline, NEVER, unlessDown } from "./fallback.js";
import { Reports } from "./reports.js";
import { MAY_LAND_FOR, Sender } from "./sender.js";
import { defaultStateDir, Spool } from "./spool.js";
import {
  covers,
  type Entry,
  type ListedSession,
  type SessionKey,
  type SessionStore,
} from "./store.js";
import { forEach, within } from "./waiting.js";

const DRAIN_FOR = 5_000;
const DRAIN_POLL = 250;
const FIRST_RETRY = 1_000;
const SLOWEST_RETRY = 30_000;
/** Between a busy guard's looks for what other processes have left. */
const SWEEP_EVERY = 30_000;
/** For this long, a batch that has not failed counts as on its way. */
const IN_FLIGHT = 2_000;
const ENDS_KEPT = 20_000;

export interface GuardOptions {
  /** Which store this is, the same in every process: a word, or its URL without the password. */
  name: string;
  /** A second store, in which a refused batch outlasts this disk. */
  fallback?: FallbackStore | undefined;
  /** The spool goes in here. By default `FLEETUI_STATE_DIR`, or else fleetui's state folder. */
  stateDir?: string | undefined;
  /** Takes each line for the service's log. By default `console.error`. */
  log?: ((line: string) => void) | undefined;
}

export class Guard {
  readonly #store: SessionStore;
  readonly #name: string;
  readonly #spool: Spool;
  readonly #fallback: Fallback | undefined;
  readonly #reports: Reports;
  readonly #sender: Sender;
  /** The last entry of each stream that this process has lately loaded or written. */
  readonly #ends = new Map<string, string | null>();
  /** The streams of which this process accepted a batch that the store did not take. */
  readonly #unstored = new Map<string, SessionKey>();
  /** Deleted while the fallback was down, which may still have their batches. */
  readonly #unrevoked = new Set<SessionKey>();
  readonly #began = Date.now();
  #witness: { key: SessionKey; uuid: string; wasStored: boolean } | undefined;
  #isWitnessShared = false;
  #nextSweep = 0;
  #isRetrying = false;

  constructor(store: SessionStore, { name, fallback, stateDir, log }: GuardOptions) {
    this.#store = store;
    this.#name = name;
    this.#reports = new Reports(log ?? console.error);
    this.#spool = new Spool(stateDir || defaultStateDir(), name);
    this.#fallback = fallback && new Fallback(fallback, store, name, this.#reports);
    this.#sender = new Sender(store, this.#spool, this.#fallback, this.#reports);
    if (this.#spool.heads().length) {
      drainAtExit(this);
      this.#retryLater();
    }
  }

  async append(key: SessionKey, entries: Entry[]): Promise<void> {
    if (!entries.length) return;
    for (const deleted of this.#unrevoked) {
      // What is written after a deletion must not go with it.
      if (streamId(deleted) === streamId(key)) this.#unrevoked.delete(deleted);
    }
    const queue = this.#spool.queue(key);
    const name = newName(entries.length, queue.names().at(-1));
    const batch = { name, store: this.#name, key, follows: this.#follows(key, entries), entries };
    try {
      queue.put(batch); // Before the first await, so that batches keep the order of the calls.
    } catch {
      if (!(await this.#sender.deliverUnspooled(batch))) this.#wasNotStored(key);
      this.#setEnd(key, endOf(entries) ?? batch.follows);
      return;
    }
    this.#setEnd(key, endOf(entries) ?? batch.follows);
    if (await this.#sender.deliver(key, batch)) {
      this.#saw(key, entries, true);
      this.#sweep();
    } else {
      this.#wasNotStored(key);
      await queue.sync(name);
    }
  }

  async load(key: SessionKey): Promise<Entry[] | null> {
    const { stored, unsent } = await this.#sender.read(key, lookupDeadline());
    const isDeleted = [...this.#unrevoked].some((deleted) => covers(deleted, key));
    const entries = isDeleted ? stored : stored.concat(unsent);
    this.#setEnd(key, endOf(entries));
    this.#saw(key, stored, false);
    if (unsent.length || this.#sender.inFallback.size) this.#retryLater();
    return entries.length ? entries : null;
  }

  async listSessions(projectKey: string): Promise<ListedSession[]> {
    const deadline = lookupDeadline();
    const backlog = await this.#waiting(undefined, deadline);
    const listed = (await this.#store.listSessions?.(projectKey)) ?? [];
    const times = new Map(listed.map(({ sessionId, mtime }) => [sessionId, mtime]));
    const latest = new Map<string, { key: SessionKey; name: string }>();
    for (const { key } of backlog) {
      if (key.projectKey !== projectKey || key.subpath || latest.has(key.sessionId)) continue;
      const names = backlog.flatMap((batch) => (covers(key, batch.key) ? [batch.name] : []));
      const name = [...names, ...this.#spool.queue(key).names()].sort().at(-1) ?? "0";
      latest.set(key.sessionId, { key, name });
    }
    for (const [sessionId, { key, name }] of latest) {
      // A session that the store lacks may be new, or may have been deleted.
      if (times.has(sessionId) || (await this.#sender.read(key, deadline)).unsent.length) {
        // Later than its summary, so that the SDK's listing loads the session instead.
        times.set(sessionId, Math.max(acceptedAt(name), (times.get(sessionId) ?? 0) + 1));
      }
    }
    return [...times].map(([sessionId, mtime]) => ({ sessionId, mtime }));
  }

  async listSubkeys(key: SessionKey): Promise<string[]> {
    const waiting = await this.#waiting(key.sessionId, lookupDeadline());
    const backlog = waiting.filter((each) => covers(key, each.key));
    const stored = (await this.#store.listSubkeys?.(key)) ?? [];
    return [...new Set([...stored, ...backlog.flatMap((batch) => batch.key.subpath ?? [])])];
  }

  async delete(key: SessionKey): Promise<void> {
    const waiting = this.#spool.heads().map((batch) => this.#spool.queue(batch.key));
    for (const queue of [...waiting, ...this.#spool.withheld()]) {
      const head = queue.head();
      if (!(head && covers(key, head.key))) continue;
      for (const name of queue.names()) queue.remove(name);
      queue.tidy();
    }
    if (!(await this.#revoke(key))) {
      this.#unrevoked.add(key);
      drainAtExit(this);
      this.#retryLater();
    }
    const writes = this.#sender.underWay(key);
    if (writes.length) {
      const deletingAgain = Promise.all(writes).then(() => this.#store.delete?.(key));
      this.#inBackground("deleting a late write", deletingAgain);
    }
    await this.#store.delete?.(key);
    this.#ends.delete(streamId(key));
  }

  async flush(): Promise<boolean> {
    this.#spool.tidy();
    await this.#revokeTheRest();
    await this.#deliverAll((await this.#waiting()).map((batch) => batch.key));
    await this.#fallback?.expireTombstones().catch(unlessDown(undefined));
    return !(await this.#waiting()).length;
  }

  async drain(ms = DRAIN_FOR): Promise<boolean> {
    withABacklog.delete(this);
    const deadline = performance.now() + ms;
    const deliver = async () => {
      while ((this.#onlyHere().length || this.#unrevoked.size) && performance.now() < deadline) {
        for (const key of this.#onlyHere()) {
          // Another process's batch that has not failed may be on its way.
          await this.#sender.handOver(key, this.#hasFailed(key) ? 0 : MAY_LAND_FOR);
        }
        await this.#revokeTheRest();
        await this.#deliverAll(this.#onlyHere());
        if (this.#onlyHere().length || this.#unrevoked.size) await sleep(DRAIN_POLL);
      }
    };
    await within(ms, deliver());
    const isDrained = !this.#onlyHere().length;
    this.reportWhatIsLeft();
    return isDrained;
  }

  reportWhatIsLeft(): void {
    for (const key of this.#onlyHere()) {
      const queue = this.#spool.queue(key);
      this.#reports.leftAtExit(key, queue.read(queue.onlyHere()));
    }
    this.#unstored.clear();
  }

  /** What would go with this disk, but for what a process beside this one has just begun. */
  #onlyHere(): SessionKey[] {
    const recently = Math.max(this.#began, Date.now() - IN_FLIGHT);
    return this.#spool
      .heads()
      .filter(({ key, name }) => this.#hasFailed(key) || acceptedAt(name) <= recently)
      .map(({ key }) => key)
      .filter((key) => this.#spool.queue(key).onlyHere().length);
  }

  #hasFailed(key: SessionKey): boolean {
    return this.#unstored.has(streamId(key)) || this.#spool.queue(key).hasFailed();
  }

  #follows(key: SessionKey, entries: Entry[]): string | null {
    const known = this.#ends.get(streamId(key));
    if (known !== undefined) return known;
    const first = entries.find((entry) => entry.uuid);
    const parent = first?.parentUuid || first?.logicalParentUuid;
    return typeof parent === "string" ? parent : null;
  }

  #setEnd(key: SessionKey, end: string | null): void {
    const id = streamId(key);
    this.#ends.delete(id);
    if (end !== null) this.#ends.set(id, end);
    for (const oldest of this.#ends.keys()) {
      if (this.#ends.size <= ENDS_KEPT) break;
      this.#ends.delete(oldest);
    }
  }

  #wasNotStored(key: SessionKey): void {
    // The session that the witness last named may have been deleted since.
    if (!this.#unstored.size) this.#isWitnessShared = false;
    this.#unstored.set(streamId(key), key);
    this.#nextSweep = 0;
    drainAtExit(this);
    this.#shareWitness();
    this.#retryLater();
  }

  /** A node that reads this entry back from its own store knows which store `name` stands for. */
  #saw(key: SessionKey, entries: Entry[], wasStored: boolean): void {
    const isBetter = !this.#witness || (wasStored && !this.#witness.wasStored);
    const uuid = isBetter || wasStored ? endOf(entries) : null;
    if (!uuid) return;
    this.#witness = { key, uuid, wasStored };
    if (!isBetter) return;
    this.#spool.saveWitness(key, uuid);
    this.#isWitnessShared = false;
    this.#shareWitness();
  }

  #shareWitness(): void {
    if (this.#isWitnessShared || !this.#witness) return;
    this.#isWitnessShared = true;
    this.#fallback?.addWitness(this.#witness.key, this.#witness.uuid).catch(() => {
      this.#isWitnessShared = false;
    });
  }

  /** Remove a deleted stream's batches from the fallback. False if that is down. */
  async #revoke(key: SessionKey): Promise<boolean> {
    try {
      const batches = (await this.#fallback?.waiting(key.sessionId)) ?? [];
      await this.#fallback?.remove(batches.filter((batch) => covers(key, batch.key)));
      return true;
    } catch (error) {
      return unlessDown(false)(error);
    }
  }

  async #revokeTheRest(): Promise<void> {
    for (const key of this.#unrevoked) {
      try {
        if (!(await this.#revoke(key))) return;
        await this.#store.delete?.(key); // Another process may have delivered some meanwhile.
        this.#unrevoked.delete(key);
      } catch (error) {
        this.#reports.failed("finishing a deletion", error);
      }
    }
  }

  /** The head of each queue on disk, and the headers of the fallback's batches. */
  async #waiting(sessionId?: string, deadline = NEVER): Promise<Batch[]> {
    const elsewhere = await this.#fallback
      ?.waiting(sessionId, deadline)
      .catch(unlessDown([]))
      // The store, which was asked to confirm a name.
      .catch((error) => this.#reports.failed("recognising the fallback's batches", error));
    return [...this.#spool.heads(), ...(elsewhere || [])];
  }

  async #deliverAll(keys: SessionKey[]): Promise<void> {
    const isDeleted = (key: SessionKey) => [...this.#unrevoked].some((gone) => covers(gone, key));
    const streams = new Map(keys.map((key) => [streamId(key), key])).values();
    await forEach([...streams], async (key) => isDeleted(key) || this.#sender.deliver(key));
  }

  #sweep(): void {
    if (performance.now() < this.#nextSweep) return;
    this.#nextSweep = performance.now() + SWEEP_EVERY;
    this.#inBackground("delivering the backlog", this.flush());
  }

  #retryLater(): void {
    if (this.#isRetrying) return;
    this.#isRetrying = true;
    this.#inBackground("delivering the backlog", this.#retry());
  }

  /** Each stream has a back-off of its own, so that one that is stuck delays no other. */
  async #retry(): Promise<void> {
    let schedule = new Map<string, { at: number; pause: number }>();
    try {
      do {
        await sleep(FIRST_RETRY, undefined, { ref: false });
        await this.#revokeTheRest();
        const onDisk = this.#spool.heads().map(({ key }) => [streamId(key), key] as const);
        const [earlier, due, now] = [schedule, [] as SessionKey[], performance.now()];
        schedule = new Map();
        for (const [id, key] of new Map([...onDisk, ...this.#sender.inFallback])) {
          const { at, pause } = earlier.get(id) ?? { at: now, pause: FIRST_RETRY };
          const next = { at: now + pause, pause: Math.min(2 * pause, SLOWEST_RETRY) };
          schedule.set(id, at <= now ? next : { at, pause });
          if (at <= now) due.push(key);
        }
        await this.#deliverAll(due);
      } while (this.#spool.heads().length || this.#sender.inFallback.size || this.#unrevoked.size);
      this.#unstored.clear();
      withABacklog.delete(this);
    } finally {
      this.#isRetrying = false;
    }
  }

  #inBackground(work: string, promise: Promise<unknown>): void {
    promise.catch((error) => this.#reports.failed(work, error));
  }
}
