// Connects the page's controls and events to the other scripts. It runs last, and starts the page.

// With Alt. They match the character typed, so they do not fire on layouts where Alt+letter types
// another character.
const SHORTCUTS = new Map([
  ["n", () => openChat(newChat())],
  ["r", regenerate],
  ["s", openSettings],
  ["m", openModels],
  ["k", focusSearch],
]);

/** @param {KeyboardEvent} event */
function onKey(event) {
  const { key, target, altKey, ctrlKey, metaKey } = event;
  if (event.isComposing || event.defaultPrevented || document.querySelector("dialog[open]")) return;
  const shortcut = altKey && !ctrlKey && !metaKey && SHORTCUTS.get(key);
  if (key === "Escape") {
    if (document.body.classList.contains("drawer")) showDrawer(false);
    else stopAnswer();
  } else if (target === promptField && isSendKey(event)) {
    event.preventDefault();
    send();
  } else if (target === promptField && key === "ArrowUp" && !promptField.value) {
    if (editLastQuestion()) event.preventDefault();
  } else if (shortcut) {
    event.preventDefault();
    shortcut();
  }
}

// Gives the open chat a new id if another tab's version has taken its place in the store.
function keepOwnCopy() {
  if (store.chats.get(chat.id) !== chat) chat.id = newId();
}

/** @param {StorageEvent} event a change by another tab */
function onStorageEvent({ key }) {
  if (key === null) return;
  store.read(key);
  applyTheme();
  reportUnreadable();
  if (key === CHAT_PREFIX + chat.id) {
    // With an editor open, this tab keeps its copy. An edit saves it beside the other tab's.
    if (chat.messages.some((message) => editors.has(message))) keepOwnCopy();
    else chat = store.chats.get(chat.id) ?? chat;
    showMessages(false);
  }
  showChatList();
}

// Saves when the page is hidden, because the browser may then close it with no further event.
function onHidden() {
  const replacing = running?.previous && !running.message.content;
  if (store.unsaved.size > 0 && !replacing) save();
}

/**
 * Makes a button open a file chooser.
 * @param {string} id of the button; its hidden input is `${id}-file`
 * @param {(files: File[]) => void} onChosen
 */
function onFilesChosen(id, onChosen) {
  const input = byId(`${id}-file`, HTMLInputElement);
  byId(id).onclick = () => input.click();
  input.onchange = () => {
    const files = [...(input.files ?? [])];
    input.value = ""; // so that the same file can be chosen again
    if (files.length > 0) onChosen(files);
  };
}

for (const [id, action] of Object.entries({ composer: send, pull })) {
  byId(id).onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}
promptField.oninput = onPromptChanged;
promptField.onpaste = onPaste;
searchField.oninput = showChatList;
searchField.onkeydown = onSearchKey;
documentsSwitch.checked = sessionValue("documents") === "true";
documentsSwitch.onchange = () => sessionValue("documents", String(documentsSwitch.checked));
byId("settings-form").onsubmit = saveSettings;
byId("stop").onclick = stopAnswer;
byId("new-chat").onclick = () => openChat(newChat());
byId("menu").onclick = () => showDrawer(true);
byId("scrim").onclick = () => showDrawer(false);
byId("open-settings").onclick = openSettings;
byId("cancel-settings").onclick = () => settingsDialog.close();
for (const id of ["open-models", "first-model", "downloading"]) byId(id).onclick = openModels;
byId("close-models").onclick = () => modelsDialog.close();
byId("model-filter").oninput = showModelList;
byId("pull-cancel").onclick = () => pulling?.abort();
byId("export").onclick = exportAll;
onFilesChosen("import", ([file]) => importFile(file));
onFilesChosen("attach", attach);
matchMedia("(max-width: 760px)").onchange = () => showDrawer(false);
addEventListener("keydown", onKey);
addEventListener("storage", onStorageEvent);
addEventListener("dragover", onDrag);
addEventListener("dragleave", onDrag);
addEventListener("drop", onDrag);
addEventListener("pagehide", onHidden);
document.addEventListener("visibilitychange", () => {
  if (document.hidden) onHidden();
  else if (onDemand) refreshModels(); // an idle model may have been unloaded
});
addEventListener("beforeunload", (event) => {
  onHidden();
  if (store.unsaved.size > 0 || pulling) event.preventDefault();
});

tryStorage(() => store.load());
applyTheme();
reportUnreadable();
promptField.value = sessionValue("draft") ?? "";
restoreDraftFiles();
openChat(store.chats.get(sessionValue("chat") ?? "") ?? chat);
refreshServerInfo();
