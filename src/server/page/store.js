// What the browser keeps. Each conversation has an entry of its own in localStorage, so that one bad entry or one
// failed write harms no other. An entry that cannot be read is never overwritten, and is exported as it is.
//
//   onebit.chat.ID   {version, id, title, updated, messages: [{role, content, reasoning?, figures?, error?,
//                    sources?: [{name, place, text}]}]}
//   onebit.settings  {version, system, theme, sampling: {NAME: number}}

const VERSION = 1;
const CHAT_PREFIX = "onebit.chat.";
const SETTINGS_KEY = "onebit.settings";

const isText = (value) => typeof value === "string";

const isSource = (source) => [source?.name, source?.place, source?.text].every(isText);

function isMessage(message) {
  const sources = message?.sources ?? [];
  if (!Array.isArray(sources) || !sources.every(isSource)) return false;
  const optional = [message?.reasoning, message?.figures, message?.error];
  const known = ["user", "assistant"].includes(message?.role);
  return known && isText(message.content) && optional.every((value) => isText(value ?? ""));
}

function isChat(chat) {
  const labelled = chat?.version === VERSION && isText(chat.id) && /^\w+$/.test(chat.id) && isText(chat.title);
  return labelled && Number.isFinite(chat.updated) && Array.isArray(chat.messages) && chat.messages.every(isMessage);
}

function isSettings(settings) {
  const labelled = settings?.version === VERSION && isText(settings.system) && isText(settings.theme);
  return labelled && Object.values(settings.sampling ?? [null]).every(Number.isFinite);
}

function parse(text, isValid) {
  try {
    const value = JSON.parse(text);
    return isValid(value) ? value : null;
  } catch {
    return null;
  }
}

function freshId() {
  return crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
}

function freshChat() {
  return { version: VERSION, id: freshId(), title: "", updated: 0, messages: [] };
}

// A method that writes throws if localStorage is full or forbidden. The data then stays in this object.
class Store {
  chats = new Map(); // by id
  unsaved = new Set(); // chats that are newer than their entries
  unreadable = new Map(); // key to text: damaged, or of another version
  settings = { version: VERSION, system: "", theme: "", sampling: {} };
  #seen = new Map(); // key to the text that this tab last read or wrote

  load() {
    for (const key of Object.keys(localStorage)) this.read(key);
  }

  read(key) {
    if (key !== SETTINGS_KEY && !key.startsWith(CHAT_PREFIX) && !key.startsWith(`${SETTINGS_KEY}.`)) return;
    const text = localStorage.getItem(key);
    const id = key.slice(CHAT_PREFIX.length);
    if (this.unsaved.has(this.chats.get(id))) return;
    const value = parse(text, key === SETTINGS_KEY ? isSettings : (chat) => isChat(chat) && chat.id === id);
    this.unreadable.delete(key);
    if (text === null) {
      this.chats.delete(id);
      this.#seen.delete(key);
    } else if (value === null) {
      this.unreadable.set(key, text);
    } else if (key === SETTINGS_KEY) {
      this.settings = value;
    } else {
      this.chats.set(id, value);
      this.#seen.set(key, text);
    }
  }

  touch(chat) {
    chat.updated = Date.now();
    this.chats.set(chat.id, chat);
    this.unsaved.add(chat);
  }

  // Writes every unsaved chat, then throws the last failure: one that does not fit must not keep the others out.
  flush() {
    let failure;
    for (const chat of this.unsaved) {
      try {
        this.#write(chat);
      } catch (error) {
        failure = error;
      }
    }
    if (failure) throw failure;
  }

  // If another tab has written the entry meanwhile, both versions are kept.
  #write(chat) {
    const oldKey = CHAT_PREFIX + chat.id;
    const stored = localStorage.getItem(oldKey);
    if (stored !== null && stored !== this.#seen.get(oldKey)) {
      this.chats.delete(chat.id);
      chat.id = freshId();
      this.chats.set(chat.id, chat);
      this.read(oldKey);
    }
    const text = JSON.stringify(chat);
    localStorage.setItem(CHAT_PREFIX + chat.id, text);
    this.#seen.set(CHAT_PREFIX + chat.id, text);
    this.unsaved.delete(chat);
  }

  remove(chat) {
    this.chats.delete(chat.id);
    this.unsaved.delete(chat);
    if (this.#seen.delete(CHAT_PREFIX + chat.id)) localStorage.removeItem(CHAT_PREFIX + chat.id);
  }

  saveSettings(settings) {
    this.settings = { version: VERSION, ...settings };
    if (this.unreadable.has(SETTINGS_KEY)) {
      const aside = `${SETTINGS_KEY}.${freshId()}`;
      localStorage.setItem(aside, this.unreadable.get(SETTINGS_KEY));
      this.unreadable.delete(SETTINGS_KEY);
      this.read(aside);
    }
    localStorage.setItem(SETTINGS_KEY, JSON.stringify(this.settings));
  }

  discardUnreadable() {
    for (const key of this.unreadable.keys()) localStorage.removeItem(key);
    this.unreadable.clear();
  }

  exportText() {
    const unreadable = Object.fromEntries(this.unreadable);
    return JSON.stringify({ version: VERSION, chats: [...this.chats.values()], unreadable }, null, 1);
  }

  // Adds an export's new chats and returns their number, or null if the text is no export. It replaces no chat.
  importText(text) {
    const file = parse(text, (value) => value.version === VERSION && value.chats.every(isChat));
    if (file === null) return null;
    const known = new Set([...this.chats.values()].map((chat) => JSON.stringify(chat.messages)));
    const added = file.chats.filter((chat) => !known.has(JSON.stringify(chat.messages)));
    for (const chat of added) {
      chat.id = freshId();
      this.chats.set(chat.id, chat);
      this.unsaved.add(chat);
    }
    return added.length;
  }
}
