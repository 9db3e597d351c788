/** Sending kept batches, in order and once, and only while the stream still ends where they fit. */

import { setTimeout as sleep } from "node:timers/promises";
import { acceptedAt, type Batch, type Plan, plan, streamId } from "./batch.js";
import { type Fallback, type FallbackBatch, NEVER, unlessDown } from "./fallback.js";
import { causeOf, GuardError, type Reports } from "./reports.js";
import type { Queue, Spool } from "./spool.js";
import {
  covers,
  type Entry,
  entriesAmong,
  keyOf,
  type SessionKey,
  type SessionStore,
} from "./store.js";
import { forEach, TIMED_OUT, within } from "./waiting.js";

/** After this a delivery counts as stalled. It is reported, and goes on. */
const CALL_TIMEOUT = 5_000;
const PROBE_TIMEOUT = 2_000;
/** How much longer a stalled append is waited for while the store answers others. */
const LONGEST_WAIT = 45_000;
/** How long others are asked not to send a batch whose append has stalled here. */
export const MAY_LAND_FOR = 60_000;
/** A connection that is silent for this long is taken for dead. */
const GIVE_UP_AFTER = 180_000;
/** The SDK's own pauses, in which a blip passes before the turn's result is handed over. */
const QUICK_RETRIES = [200, 800];
const LOCK_POLL = 10;
const KEEP_WITHHELD = 7 * 86_400_000;
const NO_SESSION = "00000000-0000-0000-0000-000000000000";
const NO_ANSWER = "the store did not answer in time";

/** One stream's undelivered batches. */
interface Pending {
  batches: Batch[];
  inFallback: FallbackBatch[];
  isFallbackDown: boolean;
}

export class Sender {
  /** By `streamId`, the streams that were last known to have batches in the fallback. */
  readonly inFallback = new Map<string, SessionKey>();
  readonly #store: SessionStore;
  readonly #spool: Spool;
  readonly #fallback: Fallback | undefined;
  readonly #reports: Reports;
  readonly #underWay = new Map<string, { key: SessionKey; done: Promise<boolean> }>();
  readonly #stalled = new Set<string>();

  constructor(store: SessionStore, spool: Spool, fallback: Fallback | undefined, reports: Reports) {
    this.#store = store;
    this.#spool = spool;
    this.#fallback = fallback;
    this.#reports = reports;
  }

  /** Empty one stream's queue, or record why not. `fresh` has just been spooled. Never throws. */
  async deliver(key: SessionKey, fresh?: Batch): Promise<boolean> {
    const id = streamId(key);
    if (this.#stalled.has(id)) {
      await this.handOver(key);
      return false;
    }
    // Behind a failed batch, a request does not wait for the store if the fallback will do.
    if (fresh && this.#spool.queue(key).hasFailed() && (await this.handOver(key))) return false;
    const done = this.#start(key, () => this.#attempt(key, fresh));
    if (!(await this.#stalls(key, done))) return done;
    const isSeenByOthers = await this.#failed(key, NO_ANSWER, MAY_LAND_FOR);
    // While others can load the session, its next request would run without this turn.
    const isWorthWaiting = fresh && !isSeenByOthers && (await this.#storeAnswers(key));
    return (await within(isWorthWaiting ? LONGEST_WAIT : 0, done)) === true;
  }

  /** For a batch that the disk refused. False if only the fallback has it. Throws if none does. */
  async deliverUnspooled(batch: Batch): Promise<boolean> {
    const [key, id] = [batch.key, streamId(batch.key)];
    let stalled: Promise<boolean> | undefined;
    try {
      const isBehind = this.#stalled.has(id) || this.inFallback.has(id);
      if ((isBehind || this.#spool.queue(key).names().length) && !(await this.deliver(key))) {
        throw new GuardError("the disk did not take it, nor the store the batch before it");
      }
      const done = this.#start(key, async () => {
        await unlessDead(this.#store.append(key, batch.entries));
        return true;
      });
      if (!(await this.#stalls(key, done))) return await done;
      stalled = done;
      throw new GuardError(NO_ANSWER);
    } catch (error) {
      const isReported = this.inFallback.has(id);
      if (await this.putInFallback(batch, stalled ? MAY_LAND_FOR : 0)) {
        if (!isReported) this.#reports.kept(key, true, causeOf(error));
        return false;
      }
      if (stalled && (await within(LONGEST_WAIT, stalled)) === true) return true;
      throw error;
    }
  }

  /** The deliveries under this key, any of which may still write. */
  underWay(key: SessionKey): Promise<boolean>[] {
    const own = [...this.#underWay.values()].filter((work) => covers(key, work.key));
    return own.map((work) => work.done);
  }

  /** Copy a stream's queue to the fallback. True if all of it is now there. */
  async handOver(key: SessionKey, claimFor = 0): Promise<boolean> {
    if (!this.#fallback) return false;
    const queue = this.#spool.queue(key);
    for (const batch of queue.read(queue.onlyHere())) {
      if (!(await this.putInFallback(batch, claimFor))) return false;
      queue.markHandedOver(batch.name);
    }
    return true;
  }

  async putInFallback(batch: Batch, claimFor = 0): Promise<boolean> {
    const put = this.#fallback?.put(batch, claimFor).then(() => true, unlessDown(false));
    if (!(await put)) return false;
    this.inFallback.set(streamId(batch.key), batch.key);
    return true;
  }

  /**
   * What the store holds, and the waiting entries that go on from its end. A request gives a
   * `deadline` for the fallback. A delivery has none, so that no backlog is too long for it.
   */
  async read(key: SessionKey, deadline: number): Promise<{ stored: Entry[]; unsent: Entry[] }> {
    // The backlog is read first, so a batch that is delivered meanwhile is in one or the other.
    const { batches } = await this.#pending(key, deadline);
    const stored = await this.#load(key);
    const { fitting } = await this.#plan(key, stored, batches, deadline);
    return { stored, unsent: fitting.flatMap((batch) => batch.entries) };
  }

  /** After the stream's earlier deliveries. */
  #start(key: SessionKey, delivery: () => Promise<boolean>): Promise<boolean> {
    const id = streamId(key);
    const result = Promise.resolve(this.#underWay.get(id)?.done).then(delivery);
    const done = result.catch(() => false);
    this.#underWay.set(id, { key, done });
    void done.then(() => {
      this.#stalled.delete(id);
      if (this.#underWay.get(id)?.done === done) this.#underWay.delete(id);
    });
    return result;
  }

  /** A stalled write may still land, and behind later ones, so nothing is sent until it ends. */
  async #stalls(key: SessionKey, delivery: Promise<boolean>): Promise<boolean> {
    const isStalled = (await within(CALL_TIMEOUT, delivery)) === TIMED_OUT;
    if (isStalled) this.#stalled.add(streamId(key));
    return isStalled;
  }

  async #attempt(key: SessionKey, fresh?: Batch): Promise<boolean> {
    const queue = this.#spool.queue(key);
    let unlock: (() => void) | undefined;
    try {
      unlock = await lockOf(queue);
      await unlessDead(this.#empty(queue, key, fresh));
      return true;
    } catch (error) {
      await this.#failed(key, causeOf(error));
      return false;
    } finally {
      unlock?.();
    }
  }

  async #empty(queue: Queue, key: SessionKey, fresh?: Batch): Promise<void> {
    const isFirstTry = fresh !== undefined && !queue.hasFailed();
    const pauses = isFirstTry ? [...QUICK_RETRIES] : [];
    const isAlone = queue.names()[0] === fresh?.name && !this.inFallback.has(streamId(key));
    for (let isDirect = isFirstTry && isAlone; ; isDirect = false) {
      try {
        if (!(isDirect && fresh)) return await this.#sendLate(queue, key);
        // The usual case: with nothing before it, a batch goes as it would with no guard.
        await this.#store.append(key, fresh.entries);
        return queue.remove(fresh.name);
      } catch (error) {
        const pause = pauses.shift();
        if (!pause || error instanceof GuardError || (await this.handOver(key))) throw error;
        await sleep(pause);
      }
    }
  }

  async #sendLate(queue: Queue, key: SessionKey): Promise<void> {
    const pending = await this.#pending(key);
    if (!pending.batches.length) return;
    let stored = await this.#load(key);
    const isMarked = queue.onlyHere().length < queue.names().length;
    const wasHandedOver = isMarked || this.inFallback.has(streamId(key));
    if (pending.isFallbackDown && !stored.length && wasHandedOver) {
      throw new GuardError("the fallback has this session's start, and does not answer");
    }
    let { fitting } = await this.#plan(key, stored, pending.batches);
    // Those that have landed count too: their sender may be half-way through the rest.
    const contested = pending.inFallback.some(isAmong(fitting)) ? pending.inFallback : [];
    if (this.#fallback && contested.length) {
      if (!(await this.#fallback.claim(contested))) {
        throw new GuardError("another process is delivering this session from the fallback");
      }
      stored = await this.#load(key);
      ({ fitting } = await this.#plan(key, stored, pending.batches));
    }
    try {
      const entries = fitting.flatMap((batch) => batch.entries);
      if (entries.length) await this.#store.append(key, entries);
    } catch (error) {
      if (contested.length) await this.#fallback?.release(key).catch(unlessDown(undefined));
      throw error;
    }
    await this.#removeLanded(queue, key, pending, fitting.length ? await this.#load(key) : stored);
  }

  /** A batch goes once it is read back, or long after the session that it goes on from. */
  async #removeLanded(queue: Queue, key: SessionKey, pending: Pending, stored: Entry[]) {
    const { landed } = plan(stored, pending.batches);
    const isExpired = ({ name }: Batch) => acceptedAt(name) < Date.now() - KEEP_WITHHELD;
    const gone = stored.length ? landed : pending.batches.filter(isExpired);
    await this.#fallback?.remove(pending.inFallback.filter(isAmong(gone)).reverse());
    for (const { name } of gone) queue.remove(name);
    if (!pending.isFallbackDown && pending.inFallback.every(isAmong(gone))) {
      this.inFallback.delete(streamId(key));
    }
    if (gone.length < pending.batches.length) {
      throw new GuardError("the session has gone on, so a node or `mirror repair` must rejoin it");
    }
  }

  async #pending(key: SessionKey, deadline = NEVER): Promise<Pending> {
    const queue = this.#spool.queue(key);
    const batches = new Map(queue.read().map((batch) => [batch.name, batch]));
    const onlyHere = new Set(queue.onlyHere());
    const pending: Pending = { batches: [], inFallback: [], isFallbackDown: false };
    try {
      pending.inFallback = (await this.#fallback?.ofStream(key, deadline)) ?? [];
      const isThere = isAmong(pending.inFallback);
      const absent = [...batches.values()].filter((batch) => !isThere(batch));
      // Not only the marked ones: the fallback may have taken one without answering.
      await forEach(absent, async (batch) => {
        if (await this.#fallback?.isRemoved(batch, !onlyHere.has(batch.name), deadline)) {
          queue.remove(batch.name);
          batches.delete(batch.name);
        }
      });
      if (pending.inFallback.length) this.inFallback.set(streamId(key), key);
      else this.inFallback.delete(streamId(key));
    } catch (error) {
      pending.isFallbackDown = unlessDown(true)(error);
    }
    for (const batch of pending.inFallback) batches.set(batch.name, batch);
    return { ...pending, batches: [...batches.values()] };
  }

  /** A subagent's first batch follows nothing, and must not bring its deleted session back. */
  async #plan(key: SessionKey, stored: Entry[], batches: Batch[], deadline = NEVER): Promise<Plan> {
    if (key.subpath && batches.length && !stored.length) {
      const main = await this.read(keyOf(key.projectKey, key.sessionId), deadline);
      if (!main.stored.length && !main.unsent.length) {
        return { landed: [], fitting: [], held: batches };
      }
    }
    return plan(stored, batches);
  }

  /** Returns whether the fallback has the whole queue. One report for each outage of a stream. */
  async #failed(key: SessionKey, cause: string, claimFor = 0): Promise<boolean> {
    const isInFallback = await this.handOver(key, claimFor);
    const queue = this.#spool.queue(key);
    if (queue.names().length) {
      if (!queue.hasFailed()) this.#reports.kept(key, isInFallback, cause);
      queue.saveError(cause);
    }
    return isInFallback;
  }

  async #storeAnswers(key: SessionKey): Promise<boolean> {
    const probe = this.#load(keyOf(key.projectKey, NO_SESSION));
    return Array.isArray(await within(PROBE_TIMEOUT, probe).catch(() => null));
  }

  async #load(key: SessionKey): Promise<Entry[]> {
    return entriesAmong(await this.#store.load(key));
  }
}

function isAmong(batches: Batch[]): (batch: Batch) => boolean {
  const names = new Set(batches.map((batch) => batch.name));
  return (batch) => names.has(batch.name);
}

async function unlessDead(work: Promise<unknown>): Promise<void> {
  if ((await within(GIVE_UP_AFTER, work, { ref: false })) === TIMED_OUT) {
    throw new GuardError(NO_ANSWER);
  }
}

async function lockOf(queue: Queue): Promise<() => void> {
  const deadline = performance.now() + 3 * CALL_TIMEOUT;
  for (; performance.now() < deadline; await sleep(LOCK_POLL)) {
    const unlock = queue.lock();
    if (unlock) return unlock;
  }
  throw new GuardError("another process is delivering this session from the same spool");
}
