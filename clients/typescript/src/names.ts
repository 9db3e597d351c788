/** Whether the name on a batch stands for a given store. vectors.json holds Python to the same. */

const SERVERS = new Map([
  ["redis:", { kind: "redis", port: "6379" }],
  ["rediss:", { kind: "redis", port: "6379" }],
  ["postgres:", { kind: "postgres", port: "5432" }],
  ["postgresql:", { kind: "postgres", port: "5432" }],
]);

export function hasASecret(name: string): boolean {
  return /:\/\/[^:/@\s]*:\S*@|(password|secret|token)\w*=[^&\s]/i.test(name);
}

/** Two URLs are one name if they spell out the same place. */
export function isSameName(one: string, other: string): boolean {
  return one === other || spelling(one) === spelling(other);
}

/**
 * Whether a witness can show that this name is our store's too. Another word than ours means
 * another store, even a clone. A URL may be a node's, which cannot know our word.
 */
export function mayBeWitnessed(name: string): boolean {
  return /:\/\/|^(node|python):/.test(name);
}

function spelling(name: string): string {
  const url = URL.canParse(name) ? new URL(name) : undefined;
  const server = url && SERVERS.get(url.protocol);
  if (!(url && server)) return name;
  const host = url.hostname.toLowerCase().replace(/^(127\.0\.0\.1|\[::1\])$/, "localhost");
  const database = url.pathname.slice(1) || (server.kind === "redis" ? "0" : url.username);
  const options = [...url.searchParams]
    .filter(([option]) => !option.startsWith("ssl"))
    .map(([option, value]) => `${option}=${value.replace(/:+$/, "")}`);
  return JSON.stringify([server.kind, host, url.port || server.port, database, options.sort()]);
}
