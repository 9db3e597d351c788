/** Batches on disk, in the format of docs/spool.md. Calls block, so batches keep their order. */

import { randomBytes } from "node:crypto";
import * as fs from "node:fs";
import { open } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { type Batch, contentOf, digest, isBatchName, parse, streamId } from "./batch.js";
import { partsOf, type SessionKey } from "./store.js";

const ERROR = "error";
const HANDED_OVER = ".in-fallback";
const LEASE = "lease";
const FLOCK = "flock";
const LEASE_LASTS = 10_000;
const LEASE_RENEWED_EVERY = 2_000;
/** Longer than Python's guard waits for any one call. */
const FLOCK_LASTS = 200_000;
const RACES = 10;
/** The batch, and each folder up to the state folder. */
const SYNCED_LEVELS = 6;

/** Where fleetui itself keeps its state, unless its settings file says otherwise. */
export function defaultStateDir(): string {
  const { FLEETUI_STATE_DIR, XDG_STATE_HOME } = process.env;
  const usual = process.platform === "darwin" ? "Library/Application Support" : ".local/state";
  const given = FLEETUI_STATE_DIR?.trim().replace(/^~(?=\/|$)/, homedir());
  return given || join(XDG_STATE_HOME?.trim() || join(homedir(), usual), "fleetui");
}

/** The queues that are meant for one store. */
export class Spool {
  readonly #folder: string;

  constructor(stateDir: string, name: string) {
    this.#folder = resolve(stateDir, "spool", "v2", digest(name));
  }

  queue(key: SessionKey): Queue {
    return new Queue(join(this.#folder, streamId(key)));
  }

  /** Where Python sets aside the batches of a session that seems to have been deleted. */
  withheld(): Queue[] {
    return queuesIn(`${this.#folder}.withheld`);
  }

  /** The first batch of each queue. */
  heads(): Batch[] {
    return queuesIn(this.#folder).flatMap((queue) => queue.head() ?? []);
  }

  /** A healthy stream's folder is left for its next batch, since making one costs the most. */
  tidy(): void {
    for (const queue of queuesIn(this.#folder)) queue.tidy();
  }

  saveWitness(key: SessionKey, uuid: string): void {
    const witness = { address: [], key: partsOf(key), uuid, named: true };
    quietly(() => writeAtomically(`${this.#folder}.json`, JSON.stringify(witness)));
  }
}

/** The batches of one stream, oldest first. */
export class Queue {
  readonly #folder: string;

  constructor(folder: string) {
    this.#folder = folder;
  }

  names(): string[] {
    return namesIn(this.#folder).filter(isBatchName).sort();
  }

  /** The batches that would go with this disk. */
  onlyHere(): string[] {
    const all = new Set(namesIn(this.#folder));
    return [...all].filter((name) => isBatchName(name) && !all.has(name + HANDED_OVER)).sort();
  }

  /** Leaves out any that has been delivered meanwhile, or that a power cut left unreadable. */
  read(names = this.names()): Batch[] {
    return names.flatMap(
      (name) => quietly(() => parse(name, fs.readFileSync(this.#path(name), "utf8"))) ?? [],
    );
  }

  head(): Batch | undefined {
    for (const name of this.names()) {
      for (const batch of this.read([name])) return batch;
    }
    return undefined;
  }

  /** Once this returns, the batch outlives the process. After `sync`, also the machine. */
  put(batch: Batch): void {
    const content = contentOf(batch);
    for (let tries = 1; ; tries++) {
      try {
        writeAtomically(this.#path(batch.name), content);
        return;
      } catch (error) {
        // Another process has just tidied the folder away.
        if (tries > RACES || (error as NodeJS.ErrnoException).code !== "ENOENT") throw error;
      }
    }
  }

  async sync(name: string): Promise<void> {
    for (let level = 0, path = this.#path(name); level < SYNCED_LEVELS; level++) {
      const file = await open(path).catch(() => null);
      await file?.sync().catch(() => null);
      await file?.close();
      path = dirname(path);
    }
  }

  remove(name: string): void {
    quietly(() => fs.unlinkSync(this.#path(name)));
  }

  markHandedOver(name: string): void {
    quietly(() => fs.writeFileSync(this.#path(name + HANDED_OVER), "", { mode: 0o600 }));
  }

  hasFailed(): boolean {
    return fs.existsSync(this.#path(ERROR));
  }

  saveError(cause: string): void {
    quietly(() => writeAtomically(this.#path(ERROR), cause));
  }

  /** Returns the function that releases it, or null if another process is delivering. */
  lock(): (() => void) | null {
    const lease = this.#path(LEASE);
    if (this.#ageOf(LEASE) > LEASE_LASTS) this.remove(LEASE);
    try {
      fs.writeFileSync(lease, "", { flag: "wx", mode: 0o600 });
    } catch (error) {
      // With no folder there is nothing to lock, and a full disk must not hold the backlog in.
      if ((error as NodeJS.ErrnoException).code === "EEXIST") return null;
      return () => undefined;
    }
    // Each language leaves its own file before it looks for the other's, so one will see it.
    if (this.#ageOf(FLOCK) < FLOCK_LASTS) {
      this.remove(LEASE);
      return null;
    }
    const renew = () => quietly(() => fs.utimesSync(lease, new Date(), new Date()));
    const renewing = setInterval(renew, LEASE_RENEWED_EVERY).unref();
    return () => {
      clearInterval(renewing);
      this.remove(LEASE);
      if (this.hasFailed()) this.tidy();
    };
  }

  /** Remove the folder if it has no batch, unless one is arriving or there is a stray file. */
  tidy(): void {
    const names = namesIn(this.#folder);
    if (names.some(isBatchName)) return;
    for (const name of names) {
      if (name === ERROR || name.endsWith(HANDED_OVER)) this.remove(name);
    }
    quietly(() => fs.rmdirSync(this.#folder));
  }

  /** NaN, which is neither young nor old, if there is no such file. */
  #ageOf(name: string): number {
    const status = quietly(() => fs.statSync(this.#path(name), { throwIfNoEntry: false }));
    return Math.abs(Date.now() - (status?.mtimeMs ?? Number.NaN));
  }

  #path(name: string): string {
    return join(this.#folder, name);
  }
}

function queuesIn(folder: string): Queue[] {
  return namesIn(folder).map((name) => new Queue(join(folder, name)));
}

function namesIn(folder: string): string[] {
  return (fs.existsSync(folder) && quietly(() => fs.readdirSync(folder))) || [];
}

function writeAtomically(path: string, content: string): void {
  const draft = join(dirname(path), `.${randomBytes(6).toString("hex")}.tmp`);
  if (!fs.existsSync(dirname(path))) fs.mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  try {
    fs.writeFileSync(draft, content, { flag: "wx", mode: 0o600 });
    fs.renameSync(draft, path);
  } catch (error) {
    quietly(() => fs.unlinkSync(draft));
    throw error;
  }
}

/** For a file that another process may have removed, or that no batch depends on. */
function quietly<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}
