// The chats and settings that the page keeps in localStorage. Each chat has its own entry, so one
// damaged entry or failed write harms no other. An unreadable entry is never overwritten, and is
// exported as it is.
//
//   onebit.chat.ID   {version, id, title, updated, messages: [{role, content, reasoning?,
//                    figures?, error?, sources?: [{name, place, text}]}]}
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
  if (chat?.version !== VERSION || !isText(chat.id) || !/^\w+$/.test(chat.id)) return false;
  const hasMessages = Array.isArray(chat.messages) && chat.messages.every(isMessage);
  return isText(chat.title) && Number.isFinite(chat.updated) && hasMessages;
}

function isSettings(settings) {
  if (settings?.version !== VERSION) return false;
  const hasSampling = Object.values(settings.sampling ?? [null]).every(Number.isFinite);
  return isText(settings.system) && isText(settings.theme) && hasSampling;
}

function parse(text, isValid) {
  try {
    const value = JSON.parse(text);
    return isValid(value) ? value : null;
  } catch {
    return null;
  }
}

function newId() {
  return crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
}

function newChat() {
  return { version: VERSION, id: newId(), title: "", updated: 0, messages: [] };
}

// The saved chats and settings. A method that writes throws if localStorage is full or blocked, and
// the data then stays in this object.
class Store {
  chats = new Map(); // keyed by chat id
  unsaved = new Set(); // chats with changes that localStorage does not have yet
  unreadable = new Map(); // storage key to text, for damaged entries and other versions
  settings = { version: VERSION, system: "", theme: "", sampling: {} };
  #seen = new Map(); // storage key to the text that this tab last read or wrote

  load() {
    for (const key of Object.keys(localStorage)) this.read(key);
  }

  read(key) {
    const isSettingsKey = key === SETTINGS_KEY || key.startsWith(`${SETTINGS_KEY}.`);
    if (!isSettingsKey && !key.startsWith(CHAT_PREFIX)) return;
    const text = localStorage.getItem(key);
    const id = key.slice(CHAT_PREFIX.length);
    if (this.unsaved.has(this.chats.get(id))) return;
    const isThisChat = (chat) => isChat(chat) && chat.id === id;
    const value = parse(text, key === SETTINGS_KEY ? isSettings : isThisChat);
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

  // Writes every unsaved chat, even if one of them does not fit. Then throws the last failure, if
  // any.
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

  // Writes one chat. If another tab has changed its entry meanwhile, this version is saved under a
  // new id, so both are kept.
  #write(chat) {
    const oldKey = CHAT_PREFIX + chat.id;
    const stored = localStorage.getItem(oldKey);
    if (stored !== null && stored !== this.#seen.get(oldKey)) {
      this.chats.delete(chat.id);
      chat.id = newId();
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
      const aside = `${SETTINGS_KEY}.${newId()}`;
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
    const chats = [...this.chats.values()];
    return JSON.stringify({ version: VERSION, chats, unreadable }, null, 1);
  }

  // Adds the new chats of an exported file, and never replaces one. Returns their number, or null
  // if the text is not an export.
  importText(text) {
    const file = parse(text, (value) => value.version === VERSION && value.chats.every(isChat));
    if (file === null) return null;
    const known = new Set([...this.chats.values()].map((chat) => JSON.stringify(chat.messages)));
    const added = file.chats.filter((chat) => !known.has(JSON.stringify(chat.messages)));
    for (const chat of added) {
      chat.id = newId();
      this.chats.set(chat.id, chat);
      this.unsaved.add(chat);
    }
    return added.length;
  }
}
