// The list of chats: opening, searching, renaming and deleting them.

const MAX_TITLE_CHARACTERS = 80;

const searchField = byId("search", HTMLInputElement);

let isRenaming = false; // the list is not redrawn meanwhile

/** @param {string} text */
const asTitle = (text) => [...text.trim().split("\n")[0]].slice(0, MAX_TITLE_CHARACTERS).join("");

/**
 * Returns the form in which a search compares text: without case or accents.
 * @param {string} text
 */
const fold = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

/**
 * Returns the part of `text` that begins just before the first place where it has `word`.
 * @param {string} text
 * @param {string} word folded
 */
function excerpt(text, word) {
  const words = text.split(/\s+/);
  const found = words.findIndex((each) => fold(each).includes(word));
  const start = Math.max(found - 2, 0);
  // A long run with no spaces, as in Chinese, is cut shortly before the match.
  const skipped = Math.max(fold(words[found] ?? "").indexOf(word) - 8, 0);
  const part = skipped ? words[found].slice(skipped) : words.slice(start, start + 16).join(" ");
  return (start || skipped ? "…" : "") + part.slice(0, 120);
}

/**
 * Returns null unless the chat has every word, in its title, its messages or their files' names.
 * Otherwise returns an excerpt for a word that the title lacks, or "".
 * @param {Chat} each
 * @param {string[]} words folded
 */
function searchChat({ title, messages }, words) {
  const foldedTitle = fold(title);
  const wanted = words.filter((word) => !foldedTitle.includes(word));
  if (wanted.length === 0) return "";
  const names = messages.flatMap(({ files = [] }) => files.map(({ name }) => name));
  const texts = [...messages.map(({ content }) => content), ...names];
  const folded = texts.map(fold);
  const places = wanted.map((word) => folded.findIndex((text) => text.includes(word)));
  return places.includes(-1) ? null : excerpt(texts[places[0]], wanted[0]);
}

/**
 * @param {Chat} each
 * @param {string} found an excerpt to show under the title
 */
function chatRow(each, found) {
  const title = element("button", { className: "title", onclick: () => openChat(each) }, [
    element("span", { dir: "auto" }, each.title),
    found && element("small", { dir: "auto" }, found),
  ]);
  if (each === chat) title.setAttribute("aria-current", "page");
  const row = element("li", {}, title);
  row.append(
    iconButton("pencil", `Rename ${each.title}`, () => startRenaming(each, row)),
    iconButton("bin", `Delete ${each.title}`, () => deleteChat(each)),
  );
  return row;
}

function showChatList() {
  if (isRenaming) return;
  const words = fold(searchField.value).split(/\s+/).filter(Boolean);
  const rows = store.newestFirst().flatMap((each) => {
    const found = searchChat(each, words);
    return found === null ? [] : [chatRow(each, found)];
  });
  byId("chats").replaceChildren(...rows);
  byId("no-chats").hidden = rows.length > 0 || words.length === 0;
}

/**
 * Puts a field in the chat's row. Enter or leaving it saves the title, and Esc keeps the old one.
 * @param {Chat} listed
 * @param {HTMLElement} row
 */
function startRenaming(listed, row) {
  const field = labelled("Title", element("input", { value: listed.title, dir: "auto" }));
  /** @param {string} title */
  const finish = (title) => {
    field.onblur = null;
    const renamed = store.chats.get(listed.id) ?? listed; // another tab may have changed it
    if (title && title !== renamed.title) {
      renamed.title = title;
      store.add(renamed);
      save();
    }
    isRenaming = false;
    // Only this row is redrawn, so that the click on another that ended the renaming still lands.
    const next = chatRow(renamed, "");
    row.replaceWith(next);
    return next;
  };
  field.onblur = () => finish(asTitle(field.value));
  field.onkeydown = (event) => {
    if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    finish(event.key === "Enter" ? asTitle(field.value) : "").querySelector("button")?.focus();
  };
  isRenaming = true;
  row.replaceChildren(field);
  field.focus();
  field.select();
}

/** @param {Chat} next */
function openChat(next) {
  chat = store.chats.get(next.id) ?? next;
  sessionValue("chat", chat.id);
  showDrawer(false);
  showChatList();
  showMessages(true);
  describeModel();
  showModels();
  focusPrompt();
}

/** @param {Chat} deleted */
function deleteChat(deleted) {
  if (running?.chat === deleted) stopAnswer();
  store.remove(deleted);
  save();
  openChat(deleted === chat ? newChat() : chat);
  const undo = () => {
    clearNotice("deleted");
    save(deleted);
    openChat(deleted);
  };
  const text = `Deleted “${deleted.title}”.`;
  showNotice("deleted", text, { role: "status", actions: { Undo: undo } });
}

/** @param {boolean} open whether the list covers a narrow screen */
function showDrawer(open) {
  const wasOpen = document.body.classList.contains("drawer");
  document.body.classList.toggle("drawer", open);
  byId("main").toggleAttribute("inert", open);
  byId("menu").setAttribute("aria-expanded", String(open));
  if (open !== wasOpen) byId(open ? "new-chat" : "menu").focus();
}

function focusSearch() {
  if (searchField.offsetParent === null) showDrawer(true);
  searchField.focus();
  searchField.select();
}

/** @param {KeyboardEvent} event */
function onSearchKey(event) {
  if (event.isComposing) return;
  if (event.key === "Enter") byId("chats").querySelector("button")?.click();
  else if (event.key === "Escape" && searchField.value) searchField.value = "";
  else return;
  event.preventDefault();
  showChatList();
}
