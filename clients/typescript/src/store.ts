/** The SDK's store contract, spelled out so that this package depends on no version of it. */

export interface SessionKey {
  projectKey: string;
  sessionId: string;
  subpath?: string;
}

export interface Entry {
  type: string;
  uuid?: string;
  timestamp?: string;
  [field: string]: unknown;
}

export interface ListedSession {
  sessionId: string;
  mtime: number;
}

export interface SessionSummary extends ListedSession {
  data: Record<string, unknown>;
}

export interface SessionStore {
  append(key: SessionKey, entries: Entry[]): Promise<void>;
  load(key: SessionKey): Promise<Entry[] | null>;
  listSessions?(projectKey: string): Promise<ListedSession[]>;
  listSessionSummaries?(projectKey: string): Promise<SessionSummary[]>;
  delete?(key: SessionKey): Promise<void>;
  listSubkeys?(key: SessionKey): Promise<string[]>;
}

/** What `load` gave, without damaged rows: a repair hides them, but cannot remove them. */
export function entriesAmong(rows: unknown[] | null): Entry[] {
  return (rows ?? []).filter(
    (row): row is Entry => typeof row === "object" && row !== null && !Array.isArray(row),
  );
}

export function keyOf(projectKey: string, sessionId: string, subpath = ""): SessionKey {
  return subpath ? { projectKey, sessionId, subpath } : { projectKey, sessionId };
}

export function partsOf(key: SessionKey): [string, string, string] {
  return [key.projectKey, key.sessionId, key.subpath ?? ""];
}

/** A main key stands for all of its session's streams. */
export function covers(key: SessionKey, other: SessionKey): boolean {
  const isSameSession = key.projectKey === other.projectKey && key.sessionId === other.sessionId;
  return isSameSession && (!key.subpath || key.subpath === other.subpath);
}
