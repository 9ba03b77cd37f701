// Files attached to a message. The server turns each into text, with the readers of `rag index`,
// and only that text is kept.

// In base64, this is as much as fits in the server's largest request body.
const MAX_FILE_BYTES = 12_000_000;
// A longer text fits in few models' contexts, and would take much of the browser's storage.
const MAX_FILE_CHARACTERS = 1_000_000;
const INDEX_ADVICE = "To ask about it, index it with “onebit rag index”.";

/** @typedef {{name: string, text?: string, tokens?: number}} DraftFile no text until it is read */

/** @type {DraftFile[]} */
let draftFiles = []; // those of the unsent message

const isReadingFiles = () => draftFiles.some(({ text }) => text === undefined);

/** @returns {Attachment[]} */
const readDraftFiles = () =>
  draftFiles.flatMap(({ name, text }) => (text === undefined ? [] : [{ name, text }]));

/**
 * Returns what the model is sent for a message: each file in a fence that its text cannot close,
 * and then the message's own text.
 * @param {Message} message
 */
function withFiles({ content, files = [] }) {
  const parts = files.map(({ name, text }) => {
    let fence = "```";
    for (const [run] of text.matchAll(/`{3,}/g)) if (run.length >= fence.length) fence = `${run}\``;
    return `File: ${JSON.stringify(name)}\n${fence}\n${text.trimEnd()}\n${fence}`;
  });
  return [...parts, content].filter(Boolean).join("\n\n");
}

/**
 * @param {string} name
 * @param {string} detail
 * @param {() => void} onRemove
 */
function fileChip(name, detail, onRemove) {
  return element("li", {}, [
    element("span", { dir: "auto", title: name }, name),
    element("small", {}, detail),
    iconButton("close", `Remove ${name}`, onRemove),
  ]);
}

/** @param {DraftFile[]} files */
function setDraftFiles(files) {
  draftFiles = files;
  const chips = files.map((file) => {
    const size = file.tokens === undefined ? "" : counted(file.tokens, "token");
    return fileChip(file.name, file.text === undefined ? "reading…" : size, () => {
      setDraftFiles(draftFiles.filter((each) => each !== file));
      focusPrompt();
    });
  });
  withAutoScroll(() => byId("draft-files").replaceChildren(...chips));
  sessionValue("files", JSON.stringify(files.filter(({ text }) => text !== undefined)));
  if (files.length === 0) clearNotice("files-size");
  onPromptChanged();
}

function restoreDraftFiles() {
  setDraftFiles(parse(sessionValue("files") ?? "", (files) => files.filter(isAttachment)) ?? []);
}

/**
 * @param {File} file
 * @returns {Promise<string>}
 */
function toBase64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).replace(/^[^,]*,?/, ""));
    reader.onerror = () => reject(new Error(`${file.name} is a folder, or cannot be read.`));
    reader.readAsDataURL(file);
  });
}

/**
 * Returns the file's text, and a note if some of it could not be read. An error names the file.
 * @param {File} file
 * @returns {Promise<{text: string, note: string}>}
 */
async function extractText(file) {
  const { name, size } = file;
  if (size > MAX_FILE_BYTES) {
    throw new Error(`${name} is over ${formatSize(MAX_FILE_BYTES)}. ${INDEX_ADVICE}`);
  }
  const body = { name, data: await toBase64(file) };
  const { text, note } = await requestJson("extract", body).catch((error) => {
    const reason = reasonOf(error);
    throw new Error(reason.startsWith(name) ? reason : `${name}: ${reason}`);
  });
  if (!text.trim()) throw new Error(`${name} holds no text.`);
  if (text.length > MAX_FILE_CHARACTERS) {
    const limit = counted(MAX_FILE_CHARACTERS, "character");
    throw new Error(`${name} has over ${limit}. ${INDEX_ADVICE}`);
  }
  return { text: text.replace(/\r\n?/g, "\n"), note };
}

/**
 * Returns nothing if there is no model to count with.
 * @param {string} content
 * @returns {Promise<number | undefined>}
 */
async function countTokens(content) {
  const reply = await requestJson("tokenize", { ...modelField(), content }).catch(() => null);
  return reply?.tokens.length;
}

function warnOfSize() {
  const tokens = draftFiles.reduce((sum, file) => sum + (file.tokens ?? 0), 0);
  if (!modelContext || tokens < modelContext) return clearNotice("files-size");
  const text =
    `The attached text has ${counted(tokens, "token")}, and this model's context holds ` +
    `${modelContext.toLocaleString("en")}. ${INDEX_ADVICE}`;
  showNotice("files-size", text);
}

/**
 * Adds files to the unsent message. They are read in turn, and one that fails stops no other.
 * @param {File[]} files
 */
async function attach(files) {
  /** @type {DraftFile[]} */
  const added = files.map(({ name }) => ({ name }));
  const remarks = [];
  clearNotice("files");
  setDraftFiles([...draftFiles, ...added]);
  focusPrompt();
  for (const [index, draft] of added.entries()) {
    if (!draftFiles.includes(draft)) continue;
    try {
      const { text, note } = await extractText(files[index]);
      Object.assign(draft, { text, tokens: await countTokens(text) });
      if (note) remarks.push(`${draft.name}: ${note}`);
    } catch (error) {
      remarks.push(errorText(error));
    }
    setDraftFiles(draftFiles.filter((each) => each !== draft || draft.text !== undefined));
  }
  if (remarks.length > 0) showNotice("files", remarks.join("\n"));
  describeModel();
  warnOfSize();
}

/** @param {DragEvent} event */
function onDrag(event) {
  if (!event.dataTransfer?.types.includes("Files")) return;
  event.preventDefault(); // or the browser would leave the page for the file
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") attach([...event.dataTransfer.files]);
}

/**
 * Office programs copy a picture of a selection beside its text; then the text is what is meant.
 * @param {ClipboardEvent} event
 */
function onPaste(event) {
  const files = [...(event.clipboardData?.files ?? [])];
  const isText = event.clipboardData?.types.includes("text/plain");
  if (files.every(({ type }) => isText && type.startsWith("image/"))) return;
  event.preventDefault();
  attach(files);
}
