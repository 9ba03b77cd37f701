// The page's state, and what each control does.

const store = new Store();
const promptField = byId("prompt");
const settingsForm = byId("settings-form");
const samplingFields = [...settingsForm.querySelectorAll("fieldset input")];

let chat = freshChat(); // the one on the screen; it enters the store with its first message
let running = null; // {chat, message, controller} while an answer arrives
let apiKey = tabValue("key") ?? "";

// Reads or writes a sessionStorage value. Returns null where storage is forbidden.
function tabValue(name, value) {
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
  if (added === null) showNotice("import", `That file is not an export of version ${VERSION} from this page.`);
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
    const text = `This browser's storage ${cause}, so new changes last only while this tab is open.`;
    if (!byId("notice-storage")) showNotice("storage", text, { actions: { Export: exportAll } });
  }
}

function save(changed) {
  if (changed) store.touch(changed);
  tryStorage(() => store.flush());
  tabValue("chat", chat.id);
  showChatList();
}

function reportUnreadable() {
  if (store.unreadable.size === 0) return;
  const discard = () => {
    if (!confirm("Remove the unreadable entries from this browser for good?")) return;
    store.discardUnreadable();
    clearNotice("unreadable");
  };
  const text = `Stored entries that are damaged or from another version: ${store.unreadable.size}. They are left as they are.`;
  showNotice("unreadable", text, { actions: { Export: exportAll, Discard: discard } });
}

// Conversations

function showChatList() {
  const rows = [...store.chats.values()].sort((a, b) => b.updated - a.updated).map((each) => {
    const title = element("button", { className: "title", dir: "auto", onclick: () => openChat(each) }, each.title);
    if (each === chat) title.setAttribute("aria-current", "page");
    return element("li", {}, [title, closeButton(`Delete ${each.title}`, () => deleteChat(each))]);
  });
  byId("chats").replaceChildren(...rows);
}

function showMessages(toEnd) {
  const nodes = chat.messages.map((message, index) => {
    if (message.role === "user") return questionNode(message);
    const isLast = index === chat.messages.length - 1;
    return answerNode(message, message === running?.message, isLast && !running ? regenerate : null);
  });
  followingEnd(() => byId("messages").replaceChildren(...nodes), toEnd);
  byId("send").hidden = Boolean(running);
  byId("stop").hidden = !running;
}

function openChat(next) {
  chat = next;
  tabValue("chat", chat.id);
  showDrawer(false);
  showChatList();
  showMessages(true);
  focusPrompt();
}

function deleteChat(doomed) {
  if (running?.chat === doomed) stop();
  store.remove(doomed);
  save();
  openChat(doomed === chat ? freshChat() : chat);
  const undo = () => {
    clearNotice("deleted");
    save(doomed);
    openChat(doomed);
  };
  showNotice("deleted", `Deleted “${doomed.title}”.`, { role: "status", actions: { Undo: undo } });
}

// Answers

// A question that got no answer is left out, since some templates insist that roles alternate.
function requestBody(messages) {
  const turns = [];
  for (const message of messages) {
    if (message.role === "user") turns.push({ role: "user", content: message.content });
    else if (message.content) turns.push({ role: "assistant", content: splitThought(message).answer });
    else turns.pop();
  }
  const { system, sampling } = store.settings;
  return { ...sampling, messages: system ? [{ role: "system", content: system }, ...turns] : turns };
}

// Draws at most once a frame, and spends at most a fifth of the time on it: the model may share this processor.
function answerPainter(run, meter) {
  let waiting = false;
  let notBefore = 0;
  const paint = () => {
    waiting = false;
    if (running !== run) return;
    const start = performance.now();
    byId("rate").textContent = meter.rate;
    if (chat === run.chat) followingEnd(() => fillAnswer(byId("messages").lastChild, run.message));
    notBefore = start + 5 * (performance.now() - start);
  };
  return () => {
    if (!waiting) setTimeout(() => requestAnimationFrame(paint), notBefore - performance.now());
    waiting = true;
  };
}

// Answers the last question. `previous` is the answer that this one replaces, which comes back if no text arrives.
async function answer(previous) {
  const body = requestBody(chat.messages);
  const message = { role: "assistant", content: "" };
  const run = { chat, message, previous, controller: new AbortController() };
  const meter = new Meter();
  const paint = answerPainter(run, meter);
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
      if (delta.reasoning_content) message.reasoning = (message.reasoning ?? "") + delta.reasoning_content;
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
  byId("announcer").textContent = message.error ?? splitThought(message).answer;
  const hadFocus = document.activeElement === byId("stop");
  showMessages(false);
  if (hadFocus) focusPrompt();
  if (!message.error && byId("notice-server")) describeServer();
}

function send() {
  const content = promptField.value;
  if (running || !content.trim()) return;
  chat.title ||= [...content.trim().split("\n")[0]].slice(0, 80).join("");
  chat.messages.push({ role: "user", content });
  promptField.value = "";
  fitPrompt();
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

async function describeServer() {
  try {
    const properties = await fetchProperties(apiKey);
    const { n_ctx: context, params } = properties.default_generation_settings;
    byId("model").textContent = properties.model_alias;
    byId("model-facts").textContent = `${properties.device} · context of ${context.toLocaleString("en")} tokens`;
    for (const field of samplingFields) {
      const value = params[field.name === "max_tokens" ? "n_predict" : field.name];
      if (value !== undefined && value !== -1) field.placeholder = value;
    }
    clearNotice("server");
    await describeDocuments(apiKey);
  } catch (error) {
    const actions = error.status === 401 ? { "Enter key": openSettings } : { Retry: describeServer };
    showNotice("server", error.message, { actions });
  }
}

function applyTheme() {
  document.documentElement.dataset.theme = store.settings.theme;
}

function openSettings() {
  if (byId("settings").open) return;
  const { system, theme, sampling } = store.settings;
  for (const [name, value] of Object.entries({ system, theme, key: apiKey })) settingsForm.elements[name].value = value;
  for (const field of samplingFields) field.value = sampling[field.name] ?? "";
  byId("settings").showModal();
}

function saveSettings() {
  const { system, theme, key } = settingsForm.elements;
  const given = samplingFields.filter((field) => field.value !== "");
  const sampling = Object.fromEntries(given.map((field) => [field.name, field.valueAsNumber]));
  apiKey = key.value.trim();
  tabValue("key", apiKey);
  tryStorage(() => {
    store.saveSettings({ system: system.value, theme: theme.value, sampling });
    store.flush();
  });
  applyTheme();
  describeServer();
}

// Controls

const isTouchScreen = () => matchMedia("(hover: none)").matches;

// Touch screens are left out: focus would bring the keyboard up over the messages.
function focusPrompt() {
  if (!isTouchScreen()) promptField.focus();
}

function fitPrompt() {
  promptField.style.height = "auto";
  promptField.style.height = `${promptField.scrollHeight}px`;
  byId("send").disabled = !promptField.value.trim();
  tabValue("draft", promptField.value);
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
  // Shortcuts match by character, not by key position, so that a keyboard on which Alt types letters goes on typing them.
  const shortcuts = { n: () => openChat(freshChat()), r: regenerate, s: openSettings };
  if (event.key === "Escape") {
    if (byId("main").inert) showDrawer(false);
    else stop();
  } else if (event.key === "Enter" && event.target === promptField && !event.shiftKey && !isTouchScreen()) {
    event.preventDefault();
    send();
  } else if (event.altKey && !event.ctrlKey && !event.metaKey && event.key in shortcuts) {
    event.preventDefault();
    shortcuts[event.key]();
  }
}

function onOtherTab({ key }) {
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

// Saves when the page is hidden, because it may then be closed without another event.
function onHidden() {
  const replacing = running?.previous && !running.message.content;
  if (store.unsaved.size > 0 && !replacing) save();
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  send();
};
promptField.oninput = fitPrompt;
settingsForm.onsubmit = saveSettings;
byId("use-documents").checked = tabValue("documents") === "true";
byId("use-documents").onchange = (event) => tabValue("documents", event.target.checked);
byId("stop").onclick = stop;
byId("new-chat").onclick = () => openChat(freshChat());
byId("menu").onclick = () => showDrawer(true);
byId("scrim").onclick = () => showDrawer(false);
byId("open-settings").onclick = openSettings;
byId("cancel-settings").onclick = () => byId("settings").close();
byId("export").onclick = exportAll;
byId("import").onclick = () => byId("import-file").click();
byId("import-file").onchange = (event) => importFile(event.target);
matchMedia("(max-width: 760px)").onchange = () => showDrawer(false);
addEventListener("keydown", onKey);
addEventListener("storage", onOtherTab);
addEventListener("pagehide", onHidden);
document.addEventListener("visibilitychange", onHidden);
addEventListener("beforeunload", (event) => {
  onHidden();
  if (store.unsaved.size > 0) event.preventDefault();
});

tryStorage(() => store.load());
applyTheme();
reportUnreadable();
promptField.value = tabValue("draft") ?? "";
fitPrompt();
openChat(store.chats.get(tabValue("chat")) ?? chat);
describeServer();
