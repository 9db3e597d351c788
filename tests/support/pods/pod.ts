/** A TypeScript pod, set up as docs/services.md says. A line of its input is a request. */

import { createInterface } from "node:readline";
import { query, type SessionKey, type SessionStore } from "@anthropic-ai/claude-agent-sdk";
import { type FallbackStore, guard } from "fleetui";
import { createClient } from "redis";

/** A plain adapter in the layout of the SDK's Redis example. */
async function redisStore(url: string): Promise<FallbackStore & SessionStore> {
  const client = createClient({ url, disableOfflineQueue: true });
  await client.on("error", () => {}).connect();
  const name = (...parts: (string | undefined)[]) => parts.filter(Boolean).join(":");
  const list = (key: SessionKey) => name(key.projectKey, key.sessionId, key.subpath);
  const subkeys = (key: SessionKey) => name(key.projectKey, key.sessionId, "__subkeys");
  return {
    async append(key, entries) {
      const lines = entries.map((entry) => JSON.stringify(entry));
      const steps = client.multi().rPush(list(key), lines);
      if (key.subpath) steps.sAdd(subkeys(key), key.subpath);
      else steps.zAdd(name(key.projectKey, "__sessions"), { score: Date.now(), value: key.sessionId });
      await steps.exec();
    },
    async load(key) {
      const lines = await client.lRange(list(key), 0, -1);
      return lines.length ? lines.map((line) => JSON.parse(line)) : null;
    },
    async listSessions(projectKey) {
      const listed = await client.zRangeWithScores(name(projectKey, "__sessions"), 0, -1);
      return listed.map(({ value, score }) => ({ sessionId: value, mtime: score }));
    },
    listSubkeys: (key) => client.sMembers(subkeys(key)),
    async delete(key) {
      await client.multi().del(list(key)).zRem(name(key.projectKey, "__sessions"), key.sessionId).exec();
    },
  };
}

const { STORE = "", FALLBACK, ALLOWED_TOOLS = "[]" } = process.env;
const fallback = FALLBACK ? await redisStore(FALLBACK) : undefined;
const sessionStore = guard(await redisStore(STORE), { name: "prod", fallback });
const tell = (news: object) => console.log(JSON.stringify(news));

async function serve({ prompt, session }: { prompt: string; session: string | null }) {
  const messages = query({
    prompt,
    options: {
      ...(session && { resume: session }),
      sessionStore,
      sessionStoreFlush: "eager",
      permissionMode: "default",
      allowedTools: JSON.parse(ALLOWED_TOOLS),
    },
  });
  try {
    for await (const message of messages) {
      if (message.type === "result" && !message.is_error) {
        tell({ answered: prompt, session: message.session_id });
      }
    }
  } catch (error) {
    tell({ failed: prompt, error: String(error) });
  }
  tell({ ended: prompt });
}

const requests = createInterface({ input: process.stdin });
const inFlight: Promise<void>[] = [];
process.on("SIGTERM", () => requests.close());
tell({ ready: true });
for await (const line of requests) inFlight.push(serve(JSON.parse(line)));
await Promise.all(inFlight);
await sessionStore.drain();
process.exit();
