// A JavaScript adapter as a user might write one, with the files of `Folder` in adapters.py.
// A file named `fault` in the folder says how it should go wrong.

import { appendFile, readFile, readdir, rm, stat } from "node:fs/promises";
import { join } from "node:path";

const name = ({ projectKey, sessionId, subpath }) =>
  [projectKey, sessionId, subpath].filter(Boolean).join("+").replaceAll("/", "+");

class FolderStore {
  constructor(folder) {
    this.folder = folder;
  }

  async #names() {
    console.log("what an adapter prints is no reply");
    const fault = await readFile(join(this.folder, "fault"), "utf8").catch(() => "");
    if (fault === "throws") throw new RangeError("refused the prompt xyzzy");
    if (fault === "exits") process.exit(3);
    if (fault === "crashes") setTimeout(() => null.xyzzy);
    while (fault === "spins");
    if (fault) await new Promise(() => {});
    return readdir(this.folder);
  }

  async append(key, entries) {
    await this.#names();
    const text = entries.map((entry) => `${JSON.stringify(entry)}\n`).join("");
    await appendFile(join(this.folder, name(key)), text);
  }

  async load(key) {
    if (!(await this.#names()).includes(name(key))) return null;
    const text = await readFile(join(this.folder, name(key)), "utf8");
    return text.split("\n").filter(Boolean).map(JSON.parse);
  }

  async listSessions(projectKey) {
    const parts = (await this.#names()).map((file) => file.split("+"));
    const mains = parts.filter((part) => part[0] === projectKey && part.length === 2);
    return Promise.all(
      mains.map(async (part) => ({
        sessionId: part[1],
        mtime: Math.floor((await stat(join(this.folder, part.join("+")))).mtimeMs),
      })),
    );
  }

  async listSubkeys(key) {
    const start = `${name(key)}+`;
    const files = (await this.#names()).filter((file) => file.startsWith(start));
    return files.map((file) => file.slice(start.length).replaceAll("+", "/"));
  }

  async delete(key) {
    for (const file of await this.#names()) {
      const isPart = !key.subpath && file.startsWith(`${name(key)}+`);
      if (file === name(key) || isPart) await rm(join(this.folder, file));
    }
  }
}

export default async () => new FolderStore(process.env.STORE_FOLDER);
