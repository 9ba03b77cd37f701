// Editing a message. An edit is a new version, and the old one keeps the messages that followed it.

/** @type {WeakMap<Message, HTMLElement>} */
const editors = new WeakMap(); // each open editor, which is shown in place of its message

/**
 * Redraws the messages, and gives the focus to a control of the one at `index`.
 * @param {number} index
 * @param {string} selector
 */
function redrawAndFocus(index, selector) {
  showMessages(false);
  const node = byId("messages").children[index];
  const control = node.querySelector(selector) ?? node.querySelector("button:enabled");
  if (control instanceof HTMLElement) control.focus();
}

/**
 * An edited question is answered anew. An edited answer keeps the messages after it.
 * @param {Message} message
 * @param {string} content
 * @param {Attachment[]} files
 */
function commitEdit(message, content, files) {
  const index = chat.messages.indexOf(message);
  const { role, sources } = message;
  editors.delete(message);
  if (role === "user") {
    showVersion(chat, index, [{ role, content, files: files.length > 0 ? files : undefined }]);
    answer();
    return focusPrompt();
  }
  if (content !== splitReasoning(message).answer) {
    const later = structuredClone(chat.messages.slice(index + 1));
    showVersion(chat, index, [{ role, content, sources, figures: "edited" }, ...later]);
    save(chat);
  }
  redrawAndFocus(index, ".edit");
}

/** @param {Message} message */
function openEditor(message) {
  const isQuestion = message.role === "user";
  const value = isQuestion ? message.content : splitReasoning(message).answer;
  const files = new Set(message.files);
  const field = labelled("Edited message", element("textarea", { value, rows: 1, dir: "auto" }));
  const submit = element("button", { className: "primary" }, isQuestion ? "Send" : "Save");
  const onChanged = () => {
    fitToText(field);
    submit.disabled = !field.value.trim() && files.size === 0;
  };
  const cancel = () => {
    editors.delete(message);
    redrawAndFocus(chat.messages.indexOf(message), ".edit");
  };
  const chips = [...files].map((file) => {
    const chip = fileChip(file.name, "", () => {
      files.delete(file);
      chip.remove();
      onChanged();
      field.focus();
    });
    return chip;
  });
  const form = element("form", { className: "message editor" }, [
    element("ul", { className: "chips" }, chips),
    field,
    element("div", { className: "buttons" }, [
      element("button", { type: "button", className: "outlined", onclick: cancel }, "Cancel"),
      submit,
    ]),
  ]);
  field.oninput = onChanged;
  form.onsubmit = (event) => {
    event.preventDefault();
    if (running) showNotice("answer", "Stop the answer first, or wait for it.", { role: "status" });
    else if (!submit.disabled) commitEdit(message, field.value, [...files]);
  };
  form.onkeydown = (event) => {
    if (event.key === "Escape" && !event.isComposing) cancel();
    else if (event.target === field && isSendKey(event)) form.requestSubmit();
    else return;
    event.preventDefault();
  };
  editors.set(message, form);
  redrawAndFocus(chat.messages.indexOf(message), "textarea");
  onChanged();
  form.scrollIntoView({ block: "nearest" });
}

/**
 * Returns a message's Edit button, and the arrows that step through its versions.
 * @param {Message} message
 * @param {number} index
 * @returns {Child[]}
 */
function editControls(message, index) {
  const edit = textButton("Edit", () => openEditor(message));
  edit.classList.add("edit");
  edit.disabled = running?.chat === chat;
  if (!message.edits) return message.content || message.files ? [edit] : [];
  const { others, position } = message.edits;
  /** @type {(side: string, label: string, target: number) => HTMLElement} */
  const arrow = (side, label, target) => {
    const button = iconButton(side, label, () => {
      showVersion(chat, index, target);
      store.add(chat);
      save();
      redrawAndFocus(index, `[aria-label="${label}"]:enabled`);
    });
    button.disabled = edit.disabled || target < 0 || target > others.length;
    return button;
  };
  const versions = element("span", { className: "versions" }, [
    arrow("left", "Previous version", position - 1),
    `${position + 1}/${others.length + 1}`,
    arrow("right", "Next version", position + 1),
  ]);
  return [edit, versions];
}

// Edits the open chat's last question. Returns whether there was one to edit.
function editLastQuestion() {
  const question = chat.messages.filter(({ role }) => role === "user").at(-1);
  if (!question || running || editors.has(question)) return false;
  openEditor(question);
  return true;
}
