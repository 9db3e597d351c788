// Runs a user's JavaScript adapter for fleetui: `node node_host.mjs MODULE DESCRIPTOR`.
// Calls and replies are lines of JSON on that socket, so the adapter may print what it likes.

import { Socket } from "node:net";
import { pathToFileURL } from "node:url";

const METHODS = ["append", "load", "listSessions", "listSessionSummaries", "listSubkeys", "delete"];
const [path, descriptor] = process.argv.splice(2);
const socket = new Socket({ fd: Number(descriptor) }).setEncoding("utf8");
let store;

async function open() {
  let made = (await import(pathToFileURL(path).href)).default;
  made = await (made?.__esModule ? made.default : made);
  if (typeof made === "function") {
    const isClass = typeof made.prototype?.load === "function";
    made = await (isClass ? new made() : made());
  }
  store = made;
  return METHODS.filter((name) => typeof store?.[name] === "function");
}

function describe(error) {
  // A failed connection to a name with several addresses has its causes, and no message.
  const message = error?.message || error?.errors?.[0]?.message || String(error);
  const place = /([^/\s(]+:\d+):\d+\)?$/m.exec(error?.stack?.slice(String(error).length) ?? "");
  return { kind: error?.constructor?.name ?? "Error", message, place: place?.[1] ?? "" };
}

async function answer({ id, method, values }) {
  try {
    const result = await (method === "open" ? open() : store[method](...values));
    const text = JSON.stringify({ id, result: method === "append" ? null : result }, (_, value) =>
      typeof value === "bigint" ? Number(value) : value,
    );
    socket.write(`${text}\n`);
  } catch (error) {
    socket.write(`${JSON.stringify({ id, error: describe(error) })}\n`);
  }
}

// Not readline, which also ends a line at U+2028.
let unfinished = "";
socket.on("data", (text) => {
  const lines = text.split("\n");
  lines[0] = unfinished + lines[0];
  unfinished = lines.pop();
  for (const line of lines) answer(JSON.parse(line));
});
socket.on("error", () => process.exit());
socket.on("end", () => process.exit());
process.on("uncaughtException", (error) => {
  socket.write(`${JSON.stringify({ error: describe(error) })}\n`, () => process.exit(1));
});
