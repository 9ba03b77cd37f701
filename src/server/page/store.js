// The chats and settings that the page keeps in localStorage. Each chat has its own entry, so one
// damaged entry or failed write harms no other. An unreadable entry is never overwritten, and is
// exported as it is. An entry of an older version is rewritten only when its chat changes.

/**
 * @typedef {object} Settings
 * @property {string} system
 * @property {string} theme "light", "dark" or "" for the system's
 * @property {Record<string, number>} sampling by the names of the chat request's fields
 */

const CHAT_PREFIX = "onebit.chat.";
const SETTINGS_KEY = "onebit.settings";
const SETTINGS_VERSION = 1;

/**
 * @param {any} settings
 * @returns {Settings}
 */
function readSettings({ version, system, theme, sampling }) {
  const isValid = [system, theme].every(isText) && Object.values(sampling).every(Number.isFinite);
  if (version !== SETTINGS_VERSION || !isValid) throw new Error("not the settings");
  return { system, theme, sampling };
}

/**
 * Returns what `read` makes of a JSON text, or null if the text is not JSON or `read` throws.
 * @template T
 * @param {string} text
 * @param {(value: any) => T} read
 */
function parse(text, read) {
  try {
    return read(JSON.parse(text));
  } catch {
    return null;
  }
}

// The saved chats and settings. A method that writes throws if localStorage is full or blocked, and
// the data then stays in this object.
class Store {
  /** @type {Map<string, Chat>} by id */
  chats = new Map();
  /** @type {Set<Chat>} those with changes that localStorage does not have yet */
  unsaved = new Set();
  /** @type {Map<string, string>} storage key to text, for damaged entries and newer versions */
  unreadable = new Map();
  /** @type {Settings} */
  settings = { system: "", theme: "", sampling: {} };
  /** @type {Map<string, string>} storage key to the text that this tab last read or wrote */
  #seen = new Map();

  load() {
    for (const key of Object.keys(localStorage)) this.read(key);
  }

  /** @param {string} key */
  read(key) {
    const isSettingsKey = key === SETTINGS_KEY || key.startsWith(`${SETTINGS_KEY}.`);
    if (!isSettingsKey && !key.startsWith(CHAT_PREFIX)) return;
    const text = localStorage.getItem(key);
    const id = key.slice(CHAT_PREFIX.length);
    const known = this.chats.get(id);
    if (known && this.unsaved.has(known)) return;
    this.unreadable.delete(key);
    if (text === null) {
      this.chats.delete(id);
      this.#seen.delete(key);
      return;
    }
    const settings = key === SETTINGS_KEY && parse(text, readSettings);
    const stored = isSettingsKey ? null : parse(text, readChat);
    if (settings) {
      this.settings = settings;
    } else if (stored?.id === id) {
      this.chats.set(id, stored);
      this.#seen.set(key, text);
    } else {
      this.unreadable.set(key, text);
    }
  }

  newestFirst() {
    return [...this.chats.values()].sort((a, b) => b.updated - a.updated);
  }

  /** @param {Chat} changed */
  touch(changed) {
    changed.updated = Date.now();
    this.add(changed);
  }

  /** @param {Chat} changed */
  add(changed) {
    this.chats.set(changed.id, changed);
    this.unsaved.add(changed);
  }

  // Writes every unsaved chat, even if one of them does not fit. Then throws the last failure, if
  // any.
  flush() {
    let failure;
    for (const each of this.unsaved) {
      try {
        this.#write(each);
      } catch (error) {
        failure = error;
      }
    }
    if (failure) throw failure;
  }

  /**
   * Writes one chat. If another tab has changed its entry meanwhile, this version is saved under a
   * new id, so both are kept.
   * @param {Chat} changed
   */
  #write(changed) {
    const oldKey = CHAT_PREFIX + changed.id;
    const stored = localStorage.getItem(oldKey);
    if (stored !== null && stored !== this.#seen.get(oldKey)) {
      this.chats.delete(changed.id);
      changed.id = newId();
      this.chats.set(changed.id, changed);
      this.read(oldKey);
    }
    const text = JSON.stringify(changed);
    localStorage.setItem(CHAT_PREFIX + changed.id, text);
    this.#seen.set(CHAT_PREFIX + changed.id, text);
    this.unsaved.delete(changed);
  }

  /** @param {Chat} deleted */
  remove(deleted) {
    const key = CHAT_PREFIX + deleted.id;
    this.chats.delete(deleted.id);
    this.unsaved.delete(deleted);
    if (this.#seen.delete(key)) localStorage.removeItem(key);
  }

  /** @param {Settings} settings */
  saveSettings(settings) {
    this.settings = settings;
    const unreadable = this.unreadable.get(SETTINGS_KEY);
    if (unreadable !== undefined) {
      const aside = `${SETTINGS_KEY}.${newId()}`;
      localStorage.setItem(aside, unreadable);
      this.unreadable.delete(SETTINGS_KEY);
      this.read(aside);
    }
    localStorage.setItem(SETTINGS_KEY, JSON.stringify({ version: SETTINGS_VERSION, ...settings }));
  }

  discardUnreadable() {
    for (const key of this.unreadable.keys()) localStorage.removeItem(key);
    this.unreadable.clear();
  }

  exportText() {
    const unreadable = Object.fromEntries(this.unreadable);
    const chats = [...this.chats.values()];
    return JSON.stringify({ version: CHAT_VERSION, chats, unreadable }, null, 1);
  }

  /**
   * Adds the new chats of an exported file, and never replaces one. Returns their number, or null
   * if the text is not an export.
   * @param {string} text
   */
  importText(text) {
    /** @type {Chat[] | null} */
    const chats = parse(text, (file) =>
      READABLE_CHAT_VERSIONS.includes(file.version) ? file.chats.map(readChat) : null,
    );
    if (chats === null) return null;
    const known = new Set([...this.chats.values()].map(({ messages }) => JSON.stringify(messages)));
    const added = chats.filter(({ messages }) => !known.has(JSON.stringify(messages)));
    for (const each of added) this.add({ ...each, id: newId() });
    return added.length;
  }
}
