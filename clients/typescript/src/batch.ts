/** One batch as `guard` keeps it. docs/spool.md is the format, and vectors.json its examples. */

import { createHash, randomBytes } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { type Entry, keyOf, partsOf, type SessionKey } from "./store.js";

export interface Batch {
  /** `<order>-<entries>-<random>.jsonl`, where the order is a time in nanoseconds. */
  name: string;
  store: string;
  key: SessionKey;
  /** The `uuid` of the entry at which its writer last knew the stream to end. */
  follows: string | null;
  entries: Entry[];
}

/** What can be done with a stream's batches, given what the store holds. */
export interface Plan {
  landed: Batch[];
  /** In order, each with those of its entries that the store lacks. */
  fitting: Batch[];
  /** The stream no longer ends where these go on from. Only a rejoin can place them. */
  held: Batch[];
}

let lastOrder = 0n;

export function isBatchName(name: string): boolean {
  return /^\d{1,20}-\d{1,9}-\w+\.jsonl$/.test(name);
}

/** Later than the batch named `after`, even if the clock has gone back. */
export function newName(entries: number, after = "0"): string {
  const floors = [BigInt(Date.now()) * 1_000_000n, orderOf(after) + 1n, lastOrder + 1n];
  lastOrder = floors.reduce((one, other) => (one > other ? one : other));
  const order = lastOrder.toString().padStart(20, "0");
  return `${order}-${entries}-${randomBytes(4).toString("hex")}.jsonl`;
}

function orderOf(name: string): bigint {
  return BigInt(name.split("-", 1).join(""));
}

/** In milliseconds. */
export function acceptedAt(name: string): number {
  return Number(orderOf(name) / 1_000_000n);
}

export function digest(...parts: string[]): string {
  return createHash("sha256").update(parts.join("\0")).digest("hex").slice(0, 24);
}

export function streamId(key: SessionKey): string {
  return digest(...partsOf(key));
}

export function contentOf({ store, key, follows, entries }: Batch): string {
  const [project, session, subpath] = partsOf(key);
  const lines = [{ store, project, session, subpath, follows }, ...entries];
  return lines.map((line) => `${JSON.stringify(line)}\n`).join("");
}

/** Null if its first line is unreadable, as after a power cut. */
export function parse(name: string, content: string): Batch | null {
  const [header, ...lines] = content.split("\n").map(parseLine);
  const { store, project, session, subpath, follows } = header ?? { type: "" };
  if (typeof project !== "string" || typeof session !== "string" || typeof subpath !== "string") {
    return null;
  }
  const batch = {
    name,
    store: String(store ?? ""),
    key: keyOf(project, session, subpath),
    follows: typeof follows === "string" ? follows : null,
    entries: lines.filter((entry) => entry !== null),
  };
  return isBatchName(name) ? batch : null;
}

function parseLine(line: string): Entry | null {
  try {
    const value = JSON.parse(line);
    return typeof value === "object" && !Array.isArray(value) ? value : null;
  } catch {
    return null;
  }
}

export function uuidsOf(entries: Entry[]): string[] {
  return entries.flatMap(({ uuid }) => (uuid && typeof uuid === "string" ? [uuid] : []));
}

export function endOf(entries: Entry[]): string | null {
  return uuidsOf(entries).at(-1) ?? null;
}

/** By name, except that none comes before the one that it follows: pods' clocks differ. */
export function inOrder(batches: Batch[]): Batch[] {
  const waiting = batches.toSorted((one, other) => (one.name < other.name ? -1 : 1));
  const holders = new Map<string | null, Batch>();
  for (const batch of waiting.toReversed()) {
    for (const uuid of uuidsOf(batch.entries)) holders.set(uuid, batch);
  }
  const ordered = new Set<Batch>();
  const isReady = (batch: Batch) => {
    const holder = holders.get(batch.follows) ?? batch;
    return holder === batch || ordered.has(holder);
  };
  while (waiting.length) {
    for (const next of waiting.splice(Math.max(waiting.findIndex(isReady), 0), 1)) {
      ordered.add(next);
    }
  }
  return [...ordered];
}

export function plan(stored: Entry[], batches: Batch[]): Plan {
  const result: Plan = { landed: [], fitting: [], held: [] };
  const known = new Set(uuidsOf(stored));
  let end = endOf(stored);
  for (const batch of inOrder(batches)) {
    const uuids = uuidsOf(batch.entries);
    if (uuids.length ? uuids.every((uuid) => known.has(uuid)) : isNoted(batch, stored)) {
      result.landed.push(batch);
      continue;
    }
    // An adapter that writes row by row may have stored only the start of it.
    const start = batch.entries.findLastIndex(({ uuid }) => end !== null && uuid === end) + 1;
    // Bookkeeping from a writer that never loaded the stream, as a new title is, fits anywhere.
    const isLoose = batch.follows === null && !uuids.length && !batch.entries.some(namesALeaf);
    if (start || batch.follows === end || isLoose) {
      result.fitting.push({ ...batch, entries: batch.entries.slice(start) });
      end = uuids.at(-1) ?? end;
    } else {
      result.held.push(batch);
    }
  }
  return result;
}

function namesALeaf(entry: Entry): boolean {
  return "leafUuid" in entry;
}

/** A batch with no `uuid` has landed if the store has its entries after the one it follows. */
function isNoted({ follows, entries }: Batch, stored: Entry[]): boolean {
  const start = follows === null ? 0 : stored.findLastIndex(({ uuid }) => uuid === follows);
  const later = start < 0 ? [] : stored.slice(start);
  return entries.every((entry) => later.some((other) => isDeepStrictEqual(entry, other)));
}
