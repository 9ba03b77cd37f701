// The stored form of a chat, its checks and migration, and the versions of an edited message.
// Version 2 added `model`, `files` and `edits`, all optional.

/**
 * @typedef {{name: string, place: string, text: string}} Source a passage from the server's index
 * @typedef {{name: string, text: string}} Attachment
 *
 * @typedef {object} Message
 * @property {"user" | "assistant"} role
 * @property {string} content
 * @property {Attachment[]} [files]
 * @property {string} [reasoning]
 * @property {string} [model] that answered, if the server had a choice
 * @property {string} [figures]
 * @property {string} [error]
 * @property {Source[]} [sources]
 * @property {Edits} [edits]
 *
 * @typedef {object} Edits the versions of a message that are not shown, oldest first
 * @property {Message[][]} others each a version and the messages that followed it
 * @property {number} position where the version that is shown belongs among them
 *
 * @typedef {object} Chat
 * @property {number} version
 * @property {string} id
 * @property {string} title
 * @property {number} updated in milliseconds since 1970
 * @property {string} [model] that the chat is with, if the server had a choice
 * @property {Message[]} messages
 */

const CHAT_VERSION = 2;
const READABLE_CHAT_VERSIONS = [1, CHAT_VERSION];

/** @param {unknown} value */
const isText = (value) => typeof value === "string";

/** @type {(list: unknown, isItem: (item: any) => boolean) => boolean} */
const isListOf = (list, isItem) => Array.isArray(list) && list.every(isItem);

/** @param {any} file */
const isAttachment = (file) => isText(file?.name) && isText(file.text);

/** @param {any} edits */
const isEdits = ({ others, position }) =>
  isListOf(others, (messages) => isListOf(messages, isMessage) && messages.length > 0) &&
  Number.isInteger(position) &&
  position >= 0 &&
  position <= others.length;

/**
 * @param {any} message
 * @returns {boolean}
 */
function isMessage(message) {
  if (!["user", "assistant"].includes(message?.role) || !isText(message.content)) return false;
  const { reasoning, model, figures, error, files, sources, edits } = message;
  return (
    [reasoning, model, figures, error].every((value) => isText(value ?? "")) &&
    isListOf(files ?? [], isAttachment) &&
    isListOf(sources ?? [], (source) => isAttachment(source) && isText(source.place)) &&
    (edits === undefined || isEdits(edits))
  );
}

/**
 * Returns a stored or exported chat in the current version. Throws if it is damaged or newer.
 * @param {any} chat
 * @returns {Chat}
 */
function readChat(chat) {
  const { version, id, title, updated, model, messages } = chat;
  const isValid =
    READABLE_CHAT_VERSIONS.includes(version) &&
    [id, title, model ?? ""].every(isText) &&
    /^\w+$/.test(id) &&
    Number.isFinite(updated) &&
    isListOf(messages, isMessage);
  if (!isValid) throw new Error("not a chat");
  return { ...chat, version: CHAT_VERSION };
}

function newId() {
  return crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
}

/** @returns {Chat} */
function newChat() {
  return { version: CHAT_VERSION, id: newId(), title: "", updated: 0, messages: [] };
}

/**
 * Shows another version of the message at `index`, with the messages that followed that version.
 * @param {Chat} chat
 * @param {number} index
 * @param {number | Message[]} version the position of a version, or a new one to add
 */
function showVersion(chat, index, version) {
  const shown = chat.messages.splice(index);
  const { others, position } = shown[0].edits ?? { others: [], position: 0 };
  delete shown[0].edits;
  others.splice(position, 0, shown);
  const chosen = typeof version === "number" ? version : others.push(version) - 1;
  const [next] = others.splice(chosen, 1);
  next[0].edits = { others, position: chosen };
  chat.messages = chat.messages.concat(next);
}
