// The chat page's state and event handlers. It runs last, and starts the page.

const store = new Store();
const promptField = byId("prompt");
const settingsForm = byId("settings-form");
const samplingFields = [...settingsForm.querySelectorAll("fieldset input")];

let chat = newChat(); // the chat on screen; it is stored once it has a message
let running = null; // {chat, message, controller} while an answer is streaming
let apiKey = sessionValue("key") ?? "";

// Reads or writes a sessionStorage value. Returns null where storage is forbidden.
function sessionValue(name, value) {
  try {
    if (value !== undefined) sessionStorage.setItem(`onebit.${name}`, value);
    return sessionStorage.getItem(`onebit.${name}`);
  } catch {
    return null;
  }
}

// Storage

function exportAll() {
  const href = URL.createObjectURL(new Blob([store.exportText()], { type: "application/json" }));
  element("a", { href, download: "onebit-chats.json" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function importFile(input) {
  const added = store.importText(await input.files[0].text().catch(() => ""));
  input.value = "";
  const invalid = `That file is not an export of version ${VERSION} from this page.`;
  if (added === null) showNotice("import", invalid);
  else showNotice("import", `Conversations added: ${added}.`, { role: "status" });
  save();
  showDrawer(false);
}

function tryStorage(action) {
  try {
    action();
    clearNotice("storage");
  } catch (error) {
    const cause = error.name === "QuotaExceededError" ? "is full" : "cannot be used";
    const text =
      `This browser's storage ${cause}, so new changes last only while this tab is open.`;
    if (!byId("notice-storage")) showNotice("storage", text, { actions: { Export: exportAll } });
  }
}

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

// Conversations

function showChatList() {
  const rows = [...store.chats.values()].sort((a, b) => b.updated - a.updated).map((each) => {
    const onclick = () => openChat(each);
    const title = element("button", { className: "title", dir: "auto", onclick }, each.title);
    if (each === chat) title.setAttribute("aria-current", "page");
    return element("li", {}, [title, closeButton(`Delete ${each.title}`, () => deleteChat(each))]);
  });
  byId("chats").replaceChildren(...rows);
}

function showMessages(toEnd) {
  const nodes = chat.messages.map((message, index) => {
    if (message.role === "user") return questionNode(message);
    const isLast = index === chat.messages.length - 1;
    const onRegenerate = isLast && !running ? regenerate : null;
    return answerNode(message, message === running?.message, onRegenerate);
  });
  withAutoScroll(() => byId("messages").replaceChildren(...nodes), toEnd);
  byId("send").hidden = Boolean(running);
  byId("stop").hidden = !running;
}

function openChat(next) {
  chat = next;
  sessionValue("chat", chat.id);
  showDrawer(false);
  showChatList();
  showMessages(true);
  focusPrompt();
}

function deleteChat(deleted) {
  if (running?.chat === deleted) stop();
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

// Answers

// Builds the chat request. A question that got no answer is left out, because some templates
// require alternating roles.
function requestBody(messages) {
  const turns = [];
  for (const message of messages) {
    const { role, content } = message;
    if (role === "user") turns.push({ role, content });
    else if (content) turns.push({ role, content: splitReasoning(message).answer });
    else turns.pop();
  }
  const { system, sampling } = store.settings;
  if (system) turns.unshift({ role: "system", content: system });
  return { ...sampling, messages: turns };
}

// Returns a function that redraws the streaming answer at most once a frame. Drawing gets at most a
// fifth of the time, because the model may share this CPU.
function throttledRenderer(run, meter) {
  let waiting = false;
  let notBefore = 0;
  const paint = () => {
    waiting = false;
    if (running !== run) return;
    const start = performance.now();
    byId("rate").textContent = meter.rate;
    if (chat === run.chat) {
      withAutoScroll(() => renderAnswer(byId("messages").lastChild, run.message));
    }
    notBefore = start + 5 * (performance.now() - start);
  };
  return () => {
    if (!waiting) setTimeout(() => requestAnimationFrame(paint), notBefore - performance.now());
    waiting = true;
  };
}

// Streams an answer to the last question. When regenerating, `previous` is the old answer, which is
// restored if no text arrives.
async function answer(previous) {
  const body = requestBody(chat.messages);
  const message = { role: "assistant", content: "" };
  const run = { chat, message, previous, controller: new AbortController() };
  const meter = new SpeedMeter();
  const paint = throttledRenderer(run, meter);
  running = run;
  chat.messages.push(message);
  if (previous) store.touch(chat);
  else save(chat);
  clearNotice("answer");
  showMessages(true);
  const { signal } = run.controller;
  try {
    if (wantsDocuments()) message.sources = await addPassages(body, apiKey, signal);
    await streamChat({ body, key: apiKey, conversation: chat.id, signal }, (chunk) => {
      const delta = chunk.choices?.[0]?.delta ?? {};
      message.content += delta.content ?? "";
      if (delta.reasoning_content) {
        message.reasoning = (message.reasoning ?? "") + delta.reasoning_content;
      }
      store.unsaved.add(run.chat);
      meter.add(chunk);
      paint();
    });
  } catch (error) {
    if (!signal.aborted) message.error = error.message;
  }
  message.figures = meter.summary(signal.aborted);
  finish(run);
}

function restoreIfEmpty({ chat: { messages }, message, previous }) {
  if (message.content || !previous?.content) return false;
  messages[messages.length - 1] = previous;
  return true;
}

function finish(run) {
  const { message } = run;
  running = null;
  if (restoreIfEmpty(run) && message.error) showNotice("answer", message.error);
  if (store.chats.has(run.chat.id)) save(run.chat);
  else store.unsaved.delete(run.chat);
  byId("rate").textContent = "";
  byId("announcer").textContent = message.error ?? splitReasoning(message).answer;
  const hadFocus = document.activeElement === byId("stop");
  showMessages(false);
  if (hadFocus) focusPrompt();
  if (!message.error && byId("notice-server")) refreshServerInfo();
}

function send() {
  const content = promptField.value;
  if (running || !content.trim()) return;
  chat.title ||= [...content.trim().split("\n")[0]].slice(0, 80).join("");
  chat.messages.push({ role: "user", content });
  promptField.value = "";
  onPromptChanged();
  answer();
}

function regenerate() {
  if (running || chat.messages.at(-1)?.role !== "assistant") return;
  answer(chat.messages.pop());
  focusPrompt();
}

function stop() {
  running?.controller.abort();
}

// Settings

async function refreshServerInfo() {
  try {
    const properties = await fetchProperties(apiKey);
    const { n_ctx: context, params } = properties.default_generation_settings;
    byId("model").textContent = properties.model_alias;
    byId("model-facts").textContent =
      `${properties.device} · context of ${context.toLocaleString("en")} tokens`;
    for (const field of samplingFields) {
      const value = params[field.name === "max_tokens" ? "n_predict" : field.name];
      if (value !== undefined && value !== -1) field.placeholder = value;
    }
    clearNotice("server");
    await refreshDocumentInfo(apiKey);
  } catch (error) {
    const actions =
      error.status === 401 ? { "Enter key": openSettings } : { Retry: refreshServerInfo };
    showNotice("server", error.message, { actions });
  }
}

function applyTheme() {
  document.documentElement.dataset.theme = store.settings.theme;
}

function openSettings() {
  if (byId("settings").open) return;
  const { system, theme, sampling } = store.settings;
  for (const [name, value] of Object.entries({ system, theme, key: apiKey })) {
    settingsForm.elements[name].value = value;
  }
  for (const field of samplingFields) field.value = sampling[field.name] ?? "";
  byId("settings").showModal();
}

function saveSettings() {
  const { system, theme, key } = settingsForm.elements;
  const given = samplingFields.filter((field) => field.value !== "");
  const sampling = Object.fromEntries(given.map((field) => [field.name, field.valueAsNumber]));
  apiKey = key.value.trim();
  sessionValue("key", apiKey);
  tryStorage(() => {
    store.saveSettings({ system: system.value, theme: theme.value, sampling });
    store.flush();
  });
  applyTheme();
  refreshServerInfo();
}

// Controls

const isTouchScreen = () => matchMedia("(hover: none)").matches;

// Focuses the message box, except on a touch screen, where the keyboard would cover the messages.
function focusPrompt() {
  if (!isTouchScreen()) promptField.focus();
}

function onPromptChanged() {
  promptField.style.height = "auto";
  promptField.style.height = `${promptField.scrollHeight}px`;
  byId("send").disabled = !promptField.value.trim();
  sessionValue("draft", promptField.value);
}

function showDrawer(open) {
  const wasOpen = document.body.classList.contains("drawer");
  document.body.classList.toggle("drawer", open);
  byId("main").inert = open;
  byId("menu").setAttribute("aria-expanded", open);
  if (open !== wasOpen) byId(open ? "new-chat" : "menu").focus();
}

function onKey(event) {
  if (event.isComposing || byId("settings").open) return;
  // Shortcuts match the character typed, so they do not fire on layouts where Alt+letter types
  // another character.
  const shortcuts = { n: () => openChat(newChat()), r: regenerate, s: openSettings };
  const entersPrompt = event.key === "Enter" && event.target === promptField;
  if (event.key === "Escape") {
    if (byId("main").inert) showDrawer(false);
    else stop();
  } else if (entersPrompt && !event.shiftKey && !isTouchScreen()) {
    event.preventDefault();
    send();
  } else if (event.altKey && !event.ctrlKey && !event.metaKey && event.key in shortcuts) {
    event.preventDefault();
    shortcuts[event.key]();
  }
}

function onStorageEvent({ key }) {
  if (key === null) return;
  store.read(key);
  applyTheme();
  reportUnreadable();
  if (key === CHAT_PREFIX + chat.id) {
    chat = store.chats.get(chat.id) ?? chat;
    showMessages(false);
  }
  showChatList();
}

// Saves when the page is hidden, because the browser may then close it with no further event.
function onHidden() {
  const replacing = running?.previous && !running.message.content;
  if (store.unsaved.size > 0 && !replacing) save();
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  send();
};
promptField.oninput = onPromptChanged;
settingsForm.onsubmit = saveSettings;
byId("use-documents").checked = sessionValue("documents") === "true";
byId("use-documents").onchange = (event) => sessionValue("documents", event.target.checked);
byId("stop").onclick = stop;
byId("new-chat").onclick = () => openChat(newChat());
byId("menu").onclick = () => showDrawer(true);
byId("scrim").onclick = () => showDrawer(false);
byId("open-settings").onclick = openSettings;
byId("cancel-settings").onclick = () => byId("settings").close();
byId("export").onclick = exportAll;
byId("import").onclick = () => byId("import-file").click();
byId("import-file").onchange = (event) => importFile(event.target);
matchMedia("(max-width: 760px)").onchange = () => showDrawer(false);
addEventListener("keydown", onKey);
addEventListener("storage", onStorageEvent);
addEventListener("pagehide", onHidden);
document.addEventListener("visibilitychange", onHidden);
addEventListener("beforeunload", (event) => {
  onHidden();
  if (store.unsaved.size > 0) event.preventDefault();
});

tryStorage(() => store.load());
applyTheme();
reportUnreadable();
promptField.value = sessionValue("draft") ?? "";
onPromptChanged();
openChat(store.chats.get(sessionValue("chat")) ?? chat);
refreshServerInfo();
