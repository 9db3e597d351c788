// A service on the real TypeScript SDK whose store is failing: it loads, and no append lands.
// Arguments: the SDK's folder, a file with the stored entries, the working folder, the session.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [modules, stored, cwd, resume] = process.argv.slice(2);
const { query } = await import(createRequire(`${modules}/`).resolve("@anthropic-ai/claude-agent-sdk"));
const sessionStore = {
  load: async () => readFileSync(stored, "utf8").trim().split("\n").map(JSON.parse),
  append: async () => {
    throw new Error("the store is unavailable");
  },
};

for await (const prompt of createInterface({ input: process.stdin })) {
  for await (const _ of query({ prompt, options: { cwd, resume, sessionStore } }));
  console.log(resume);
}
