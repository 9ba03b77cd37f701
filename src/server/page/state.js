// The state that the page's parts share, and saving it.

/**
 * @typedef {object} Run an answer that is streaming
 * @property {Chat} chat
 * @property {Message} message
 * @property {Message} [previous] the answer that it is to replace
 * @property {AbortController} controller
 */

const store = new Store();
let chat = newChat(); // the chat on screen; it is stored once it has a message
/** @type {Run | null} */
let running = null;
let apiKey = sessionValue("key") ?? "";

/**
 * Reads or writes a sessionStorage value. Returns null where storage is forbidden or full.
 * @param {string} name
 * @param {string} [value]
 */
function sessionValue(name, value) {
  const key = `onebit.${name}`;
  try {
    if (value !== undefined) {
      sessionStorage.removeItem(key); // so that a failed write leaves no older value
      sessionStorage.setItem(key, value);
    }
    return sessionStorage.getItem(key);
  } catch {
    return null;
  }
}

function exportAll() {
  const href = URL.createObjectURL(new Blob([store.exportText()], { type: "application/json" }));
  element("a", { href, download: "onebit-chats.json" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {File} file */
async function importFile(file) {
  const added = store.importText(await file.text().catch(() => ""));
  if (added === null) showNotice("import", "That file is not an export that this page can read.");
  else showNotice("import", `Conversations added: ${added}.`, { role: "status" });
  save();
  showDrawer(false);
}

/** @param {() => void} action that uses localStorage */
function tryStorage(action) {
  try {
    action();
    clearNotice("storage");
  } catch (error) {
    const isFull = error instanceof DOMException && error.name === "QuotaExceededError";
    const cause = isFull ? "is full" : "cannot be used";
    const text =
      `This browser's storage ${cause}, so new changes last only while this tab is open.`;
    if (!findNotice("storage")) showNotice("storage", text, { actions: { Export: exportAll } });
  }
}

/** @param {Chat} [changed] a chat to move to the top of the list */
function save(changed) {
  if (changed) store.touch(changed);
  tryStorage(() => store.flush());
  sessionValue("chat", chat.id);
  showChatList();
}

function reportUnreadable() {
  if (store.unreadable.size === 0) return;
  const discard = () => {
    if (!confirm("Remove the unreadable entries from this browser for good?")) return;
    store.discardUnreadable();
    clearNotice("unreadable");
  };
  const text =
    `Stored entries that are damaged or from another version: ${store.unreadable.size}. ` +
    "They are left as they are.";
  showNotice("unreadable", text, { actions: { Export: exportAll, Discard: discard } });
}
