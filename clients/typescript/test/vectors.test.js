// TypeScript's side of the vectors that it shares with Python. It reads the installed package.

import assert from "node:assert/strict";
import { existsSync, mkdtempSync, readFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";

const inPackage = (name) => import(new URL(name, import.meta.resolve("fleetui")));
const { contentOf, inOrder, parse, plan } = await inPackage("batch.js");
const { batchId, claimantOf, witnessesId } = await inPackage("fallback.js");
const { isSameName } = await inPackage("names.js");
const { Spool } = await inPackage("spool.js");
const { keyOf } = await inPackage("store.js");
const vectors = JSON.parse(readFileSync(new URL("../vectors.json", import.meta.url), "utf8"));

for (const { store, name, folder, ...vector } of vectors.places) {
  test(`where a batch for ${store} goes`, () => {
    const [key, stateDir] = [keyOf(...vector.key), mkdtempSync(join(tmpdir(), "state"))];
    new Spool(stateDir, store).queue(key).put({ name, store, key, follows: null, entries: [] });
    assert.ok(existsSync(join(stateDir, folder, name)));
    assert.equal(batchId(key, name), vector.batchId);
    assert.equal(witnessesId(store), vector.witnessesId);
  });
}

for (const { about, name, text, batch, isWritten } of vectors.files) {
  test(`a file: ${about}`, () => {
    const parsed = parse(name, text);
    assert.deepEqual(parsed, batch && { ...batch, name, key: keyOf(...batch.key) });
    if (isWritten) assert.equal(contentOf(parsed), text);
  });
}

for (const { about, stored, batches, ...expected } of vectors.plans) {
  test(`a plan: ${about}`, () => {
    const places = (some) => some.map((batch) => batches.indexOf(batch));
    const { landed, fitting, held } = plan(stored, batches);
    const sent = fitting.flatMap((batch) => batch.entries);
    const order = places(inOrder(batches));
    assert.deepEqual({ order, landed: places(landed), sent, held: places(held) }, expected);
  });
}

for (const { about, one, other, isSame } of vectors.names) {
  test(`names: ${about}`, () => assert.equal(isSameName(one, other), isSame));
}

for (const { about, entries, claimant } of vectors.claims) {
  test(`claims: ${about}`, () => assert.equal(claimantOf(entries) ?? null, claimant));
}
