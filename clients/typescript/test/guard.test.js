// `guard` through outages and exits, as a service imports it.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, readdirSync, utimesSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { InMemorySessionStore } from "@anthropic-ai/claude-agent-sdk";
import { runSessionStoreConformance } from "@anthropic-ai/claude-agent-sdk/testing";
import { guard } from "fleetui";

const KEY = { projectKey: "-srv-shop", sessionId: "one" };
const SUBAGENT = { ...KEY, subpath: "subagents/agent-a" };
const BATCHES = "fleetui-batches-v2";
const DELETED = "fleetui-deleted-v2";
const METHODS = ["append", "load", "listSessions", "listSubkeys", "delete"];

const disk = () => mkdtempSync(join(tmpdir(), "state"));
const entry = (uuid, parentUuid = null) => [{ type: "user", uuid, parentUuid }];
const held = async (store, key = KEY) =>
  ((await store.load(key)) ?? []).map((e) => e.uuid).join("");
const filesIn = (folder) =>
  readdirSync(folder, { recursive: true }).filter((n) => /jsonl$/.test(n));

/** A link to a store. Its `before` is awaited with each call's method, and may throw or hang. */
function linkTo(store) {
  const link = { before: () => {} };
  for (const method of METHODS) {
    link[method] = async (...given) => {
      await link.before(method);
      return store[method](...given);
    };
  }
  return link;
}

function refusingWrites(method) {
  if (method === "append") throw new Error("cannot store 'my secret plan'");
}

function pod(store, fallback, options = {}) {
  const [link, lines, stateDir] = [linkTo(store), [], options.stateDir ?? disk()];
  const log = (line) => lines.push(line);
  const guarded = guard(link, { name: "prod", fallback, stateDir, log, ...options });
  return Object.assign(guarded, { link, lines, stateDir });
}

/** A pod stores `a`, unless the session is new, and the store refuses `b`. */
async function stranded({ isNew = false, fallback } = {}) {
  const store = new InMemorySessionStore();
  const first = pod(store, fallback);
  if (!isNew) await first.append(KEY, entry("a"));
  first.link.before = refusingWrites;
  await first.append(KEY, entry("b", isNew ? null : "a"));
  return { store, first };
}

describe("the SDK's contract", () => {
  const guarded = () => {
    const options = { name: "prod", stateDir: disk(), fallback: new InMemorySessionStore() };
    return guard(new InMemorySessionStore(), options);
  };
  runSessionStoreConformance(guarded, { test });
});

describe("guard", { concurrency: true }, () => {
  test("has only the optional methods of its store, and refuses bad options", () => {
    const store = { append: async () => {}, load: async () => null };
    assert.equal(guard(store, { name: "prod", stateDir: disk() }).listSessions, undefined);
    assert.throws(() => guard(store, {}), /name/);
    assert.throws(() => guard(store, { name: "redis://:hunter2@cache" }), /password/);
    assert.throws(() => guard(store, { name: "prod", fallback: { ...store } }), /listSessions/);
  });

  test("loads and delivers past damaged rows", async () => {
    const rows = [...entry("a"), null, '{"type":', 7, []];
    const guarded = pod({ load: async () => rows, append: async (_, more) => rows.push(...more) });
    guarded.link.before = refusingWrites;
    await guarded.append(KEY, entry("b", "a"));
    assert.deepEqual(await guarded.load(KEY), [...entry("a"), ...entry("b", "a")]);
    guarded.link.before = () => {};
    assert.equal(await guarded.flush(), true);
    assert.deepEqual(rows.slice(5), entry("b", "a"));
  });

  test("keeps an outage's batches, loads them, and delivers them in order by itself", async () => {
    const { store, first } = await stranded();
    await first.append(KEY, entry("c", "b"));
    await first.append(SUBAGENT, entry("x"));
    assert.deepEqual([await held(first), await held(store)], ["abc", "a"]);
    assert.deepEqual(await first.listSubkeys(KEY), [SUBAGENT.subpath]);
    assert.match(
      first.lines[0],
      /^session one: kept on disk by guard: Error at guard.test.js:\d+$/,
    );
    first.link.before = () => {};
    while (filesIn(first.stateDir).length) await sleep(20);
    assert.deepEqual([await held(store), await held(store, SUBAGENT)], ["abc", "x"]);
  });

  test("does not send again what failed but landed", async () => {
    const store = new InMemorySessionStore();
    const first = pod(store);
    first.link.append = async (...given) => {
      await store.append(...given);
      throw new Error("the reply was lost");
    };
    await first.append(KEY, entry("a"));
    assert.deepEqual([await held(store), filesIn(first.stateDir)], ["a", []]);
  });

  test("shows a stalled append to other pods, and nobody sends it again", async () => {
    const [store, fallback] = [new InMemorySessionStore(), new InMemorySessionStore()];
    const [first, second] = [pod(store, fallback), pod(store, fallback)];
    let release;
    first.link.before = () =>
      new Promise((resolve) => {
        release = resolve;
      });
    await first.append(KEY, entry("a"));
    assert.deepEqual(
      [await held(second), await second.flush(), await held(store)],
      ["a", false, ""],
    );
    first.link.before = () => {};
    release();
    while (!(await first.flush())) await sleep(20);
    assert.equal(await held(store), "a");
  });

  test("leaves a spool to the next process with that name, and to no other", async () => {
    const { store, first } = await stranded({ isNew: true });
    const [{ stateDir }, other] = [first, new InMemorySessionStore()];
    await pod(other, undefined, { stateDir, name: "staging" }).flush();
    const next = pod(store, undefined, { stateDir });
    while (!(await next.flush())) await sleep(20);
    assert.deepEqual([await held(store), await held(other)], ["b", ""]);
  });

  test("waits for Python's lock, and takes over a lease that has run out", async () => {
    const { store, first } = await stranded();
    const folder = dirname(join(first.stateDir, filesIn(first.stateDir)[0]));
    while (existsSync(join(folder, "lease"))) await sleep(5);
    for (const lock of ["flock", "lease"]) writeFileSync(join(folder, lock), "");
    utimesSync(join(folder, "lease"), 0, 0);
    first.link.before = () => {};
    assert.deepEqual([await first.drain(100), await held(store)], [false, "a"]);
    utimesSync(join(folder, "flock"), 0, 0);
    assert.deepEqual([await first.flush(), await held(store)], [true, "ab"]);
  });

  test("goes on from another pod's batch in the fallback, and stores each once", async () => {
    const fallback = new InMemorySessionStore();
    const { store, first } = await stranded({ isNew: true, fallback });
    assert.match(first.lines[0], /kept in the fallback by guard/);
    const [second, ...others] = [1, 2, 3].map(() => pod(store, fallback));
    assert.equal((await second.listSessions(KEY.projectKey))[0].sessionId, "one");
    assert.equal(await held(second), "b");
    await Promise.all([second.append(KEY, entry("c", "b")), ...others.map((one) => one.flush())]);
    while (!(await second.flush())) await sleep(20);
    assert.deepEqual([await held(store), await fallback.listSessions(BATCHES)], ["bc", []]);
  });

  test("keeps a batch back once the session has gone on without it", async () => {
    const fallback = new InMemorySessionStore();
    const { store, first } = await stranded({ fallback });
    await store.append(KEY, entry("c", "a"));
    first.link.before = () => {};
    assert.deepEqual([await first.flush(), await held(first)], [false, "ac"]);
    await first.append(KEY, entry("d", "c"));
    await first.flush();
    assert.equal(await held(store), "acd");
    assert.equal((await fallback.listSessions(BATCHES)).length, 1);
  });

  for (const [how, isNew] of [
    ["through guard", true],
    ["round guard", false],
  ]) {
    test(`does not bring back a session that was deleted ${how}`, async () => {
      const fallback = new InMemorySessionStore();
      const { store, first } = await stranded({ isNew, fallback });
      await first.append(SUBAGENT, entry("x"));
      await (isNew ? pod(store, fallback) : store).delete(KEY);
      first.link.before = () => {};
      await first.flush();
      assert.deepEqual([await held(first), await held(store, SUBAGENT)], ["", ""]);
      assert.deepEqual(await first.listSessions(KEY.projectKey), []);
    });
  }

  test("does not bring back a session that another pod delivered and then deleted", async () => {
    const fallback = new InMemorySessionStore();
    const { store, first } = await stranded({ isNew: true, fallback });
    const second = pod(store, fallback);
    while (!(await second.flush())) await sleep(20);
    assert.equal(await held(store), "b");
    await second.delete(KEY);
    first.link.before = () => {};
    assert.deepEqual([await first.flush(), await held(store)], [true, ""]);
  });

  test("erases tombstones after a week", async () => {
    const fallback = new InMemorySessionStore();
    await pod((await stranded({ fallback })).store, fallback).delete(KEY);
    await pod(new InMemorySessionStore(), fallback).flush();
    assert.equal((await fallback.listSessions(DELETED)).length, 1);
    const aged = linkTo(fallback);
    aged.listSessions = async (project) =>
      (await fallback.listSessions(project)).map((listed) => ({ ...listed, mtime: 1 }));
    await pod(new InMemorySessionStore(), aged).flush();
    assert.deepEqual(await fallback.listSessions(DELETED), []);
  });

  test("takes a node's batches by its URL or its witness, and no other store's", async () => {
    const [store, fallback] = [new InMemorySessionStore(), new InMemorySessionStore()];
    const node = pod(store, fallback, { name: "redis://cache:6379/0?prefix=shop" });
    node.link.before = refusingWrites;
    await node.append(KEY, entry("a"));
    assert.equal(await held(pod(store, fallback, { name: "redis://cache/0?prefix=shop" })), "a");
    const other = { ...KEY, sessionId: "two" };
    await store.append(other, entry("x"));
    await node.load(other);
    while (!(await fallback.listSessions("fleetui-witnesses-v2")).length) await sleep(5);
    assert.equal(await held(pod(new InMemorySessionStore(), fallback)), "");
    const named = pod(store, fallback);
    assert.equal(await held(named), "a");
    await named.delete(KEY);
    assert.deepEqual(await fallback.listSessions(BATCHES), []);
  });

  test("drains and reports what an earlier process left on its disk", async () => {
    const { store, first } = await stranded();
    const next = pod(store, undefined, { stateDir: first.stateDir });
    next.link.before = refusingWrites;
    assert.equal(await next.drain(50), false);
    assert.match(next.lines.at(-1), /left undelivered by guard at exit: 1 entry up to b/);
    const fallback = new InMemorySessionStore();
    const last = pod(first.link, fallback, { stateDir: first.stateDir });
    assert.ok(await last.drain(60_000));
    assert.equal(await held(pod(store, fallback)), "ab");
  });

  test("reads a slow fallback several batches at a time, and gives up at one deadline", async () => {
    const fallback = new InMemorySessionStore();
    const { store, first } = await stranded({ fallback });
    for (let at = 0; at < 30; at++) await first.append(KEY, entry(`${at}`, at ? `${at - 1}` : "b"));
    const slow = linkTo(fallback);
    let [reading, most] = [0, 0];
    slow.before = async (method) => {
      most = Math.max(most, ++reading);
      if (method === "load") await sleep(2_000);
      reading--;
    };
    const second = pod(store, slow);
    assert.deepEqual([await held(second), most > 1], ["a", true]);
    assert.match(second.lines[0], /without its fallback: the fallback did not answer in time/);
  });

  test("with a full disk, leaves a stalled append in the fallback and sends it once", async () => {
    const [store, fallback] = [new InMemorySessionStore(), new InMemorySessionStore()];
    const stateDir = disk();
    writeFileSync(join(stateDir, "spool"), "");
    const [first, second] = [pod(store, fallback, { stateDir }), pod(store, fallback)];
    let release;
    first.link.before = () =>
      new Promise((resolve) => {
        release = resolve;
      });
    await first.append(KEY, entry("a"));
    await first.append(KEY, entry("b", "a"));
    assert.deepEqual(first.lines, [
      "session one: kept in the fallback by guard: the store did not answer in time",
    ]);
    assert.deepEqual([await held(second), await second.flush()], ["ab", false]);
    first.link.before = () => {};
    release();
    while (!(await first.flush())) await sleep(20);
    assert.equal(await held(store), "ab");
  });

  test("goes on with a hung fallback, says so once, and hands over when it drains", async () => {
    const fallback = linkTo(new InMemorySessionStore());
    fallback.before = () => new Promise(() => {});
    const { store, first } = await stranded({ fallback });
    assert.equal(await held(first), "ab");
    assert.equal(first.lines.filter((line) => line.includes("without its fallback")).length, 1);
    fallback.before = () => {};
    assert.ok(await first.drain(60_000));
    assert.equal(await held(pod(store, fallback)), "ab");
  });

  test("uses the fallback when the disk is full, and otherwise fails as the store does", async () => {
    const [store, stateDir] = [new InMemorySessionStore(), disk()];
    writeFileSync(join(stateDir, "spool"), "");
    const pods = [new InMemorySessionStore(), undefined].map((it) => pod(store, it, { stateDir }));
    for (const each of pods) each.link.before = refusingWrites;
    await pods[0].append(KEY, entry("a"));
    assert.equal(await held(pods[0]), "a");
    assert.match(pods[0].lines[0], /kept in the fallback by guard/);
    await assert.rejects(pods[1].append(KEY, entry("a")), /cannot store/);
  });
});

for (const [ending, expected] of [
  ["down = false", /^stored a$/m],
  ["", /^session one: left undelivered by guard at exit: 1 entry up to a$/m],
  ["process.exit()", /left undelivered by guard at exit/],
]) {
  test(`at exit, after "${ending}"`, () => {
    const service = `
      import { guard } from "fleetui";
      let down = true, stored = null;
      const append = async (_, entries) => {
        if (down) throw new Error();
        console.error("stored", (stored = entries)[0].uuid);
      };
      const store = guard({ append, load: async () => stored }, { name: "prod" });
      await store.append(${JSON.stringify(KEY)}, ${JSON.stringify(entry("a"))});
      ${ending}`;
    const env = { FLEETUI_STATE_DIR: disk() };
    const given = ["--input-type=module", "--eval", service];
    const { status, stderr } = spawnSync(process.execPath, given, { env, encoding: "utf8" });
    assert.equal(status, 0, stderr);
    assert.match(stderr, expected);
  });
}
