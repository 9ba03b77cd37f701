// The open chat: showing its messages, sending one, and streaming the answer.

const promptField = byId("prompt", HTMLTextAreaElement);

// Measures tokens/s. It counts streamed chunks, about one for each token, until the server's
// `timings` arrive.
class SpeedMeter {
  #chunks = 0;
  #first = 0; // when the first chunk arrived, in milliseconds
  #last = 0; // when the latest one did
  /** @type {Chunk["timings"]} */
  #timings;
  #ending = "";

  /** @param {Chunk} chunk */
  add(chunk) {
    const choice = chunk.choices?.[0];
    this.#timings = chunk.timings ?? this.#timings;
    if (choice?.finish_reason === "length") this.#ending = "reached the token limit";
    if (!choice?.delta?.content && !choice?.delta?.reasoning_content) return;
    this.#last = performance.now();
    if (this.#chunks++ === 0) this.#first = this.#last;
  }

  get rate() {
    const seconds = (this.#last - this.#first) / 1000;
    const measured = seconds > 0.1 ? (this.#chunks - 1) / seconds : 0;
    const rate = this.#timings?.predicted_per_second ?? measured;
    return rate > 0 ? `${rate.toFixed(1)} tokens/s` : "";
  }

  /** @param {boolean} stopped */
  summary(stopped) {
    const { predicted_n: tokens, prompt_ms: wait } = this.#timings ?? {};
    const count = tokens && counted(tokens, "token");
    const prefill = wait && `prompt ${(wait / 1000).toFixed(2)} s`;
    const parts = [count, this.rate, prefill, stopped ? "stopped" : this.#ending];
    return parts.filter(Boolean).join(" · ");
  }
}

/** @param {boolean} toEnd whether to scroll there even if the reader had scrolled up */
function showMessages(toEnd) {
  const focused = document.activeElement;
  withAutoScroll(() => {
    const nodes = chat.messages.map((message, index) => {
      const editor = editors.get(message);
      if (editor) return editor;
      const controls = editControls(message, index);
      if (message.role === "user") return questionNode(message, controls);
      const onRegenerate = index === chat.messages.length - 1 && !running ? regenerate : null;
      return answerNode(message, message === running?.message, onRegenerate, controls);
    });
    byId("messages").replaceChildren(...nodes);
  }, toEnd);
  if (focused instanceof HTMLElement) focused.focus({ preventScroll: true }); // it may have moved
  byId("send").hidden = Boolean(running);
  byId("stop").hidden = !running;
}

/**
 * Returns copies of the messages that the model is to see. Reasoning is left out, and so is a
 * question that got no answer, because some templates require alternating roles.
 * @param {Message[]} messages
 */
function answeredMessages(messages) {
  /** @type {Message[]} */
  const kept = [];
  for (const message of messages) {
    const { role, content, files } = message;
    if (role === "user") kept.push({ role, content, files });
    else if (content) kept.push({ role, content: splitReasoning(message).answer });
    else kept.pop();
  }
  return kept;
}

/** @param {Message[]} messages */
function requestBody(messages) {
  const { system, sampling } = store.settings;
  /** @type {Turn[]} */
  const turns = messages.map((message) => ({ role: message.role, content: withFiles(message) }));
  if (system) turns.unshift({ role: "system", content: system });
  return { ...sampling, messages: turns };
}

/**
 * Returns a function that redraws the streaming answer at most once a frame. Drawing gets at most a
 * fifth of the time, because the model may share this CPU.
 * @param {Run} run
 * @param {SpeedMeter} meter
 */
function throttledRenderer(run, meter) {
  let waiting = false;
  let notBefore = 0;
  const paint = () => {
    waiting = false;
    if (running !== run) return;
    const start = performance.now();
    byId("rate").textContent = meter.rate;
    if (chat === run.chat) withAutoScroll(() => renderAnswer(run.message));
    notBefore = start + 5 * (performance.now() - start);
  };
  return () => {
    if (!waiting) setTimeout(() => requestAnimationFrame(paint), notBefore - performance.now());
    waiting = true;
  };
}

/**
 * Streams an answer to the last question.
 * @param {Message} [previous] when regenerating, the old answer; it is restored if no text arrives
 */
async function answer(previous) {
  const messages = answeredMessages(chat.messages);
  const field = modelField();
  /** @type {Message} */
  const message = { role: "assistant", content: "", ...field, edits: previous?.edits };
  const run = { chat, message, previous, controller: new AbortController() };
  const meter = new SpeedMeter();
  const paint = throttledRenderer(run, meter);
  running = run;
  chat.model = field.model ?? chat.model;
  chat.messages.push(message);
  if (previous) store.touch(chat);
  else save(chat);
  clearNotice("answer");
  showMessages(true);
  if (currentModel()?.status?.value === "unloaded") refreshModels();
  const { signal } = run.controller;
  try {
    const question = messages.at(-1);
    if (wantsDocuments() && question?.content.trim()) {
      const { prompt, sources } = await searchDocuments(messages, signal);
      question.content = prompt;
      message.sources = sources;
    }
    const body = { ...field, ...requestBody(messages) };
    for await (const chunk of streamChat(body, run.chat.id, signal)) {
      const { content, reasoning_content: reasoning } = chunk.choices?.[0]?.delta ?? {};
      message.content += content ?? "";
      if (reasoning) message.reasoning = (message.reasoning ?? "") + reasoning;
      if (field.model === ROUTED_MODEL) message.model = chunk.model ?? message.model;
      store.unsaved.add(run.chat);
      meter.add(chunk);
      paint();
    }
  } catch (error) {
    if (!signal.aborted) message.error = errorText(error);
  }
  message.figures = meter.summary(signal.aborted);
  finishAnswer(run);
}

/** @param {Run} run */
function finishAnswer({ chat: answered, message, previous }) {
  running = null;
  if (!message.content && previous?.content) {
    answered.messages[answered.messages.length - 1] = previous;
    if (message.error) showNotice("answer", message.error);
  }
  if (store.chats.has(answered.id)) save(answered);
  else store.unsaved.delete(answered);
  byId("rate").textContent = "";
  byId("announcer").textContent = message.error ?? splitReasoning(message).answer;
  const hadFocus = document.activeElement === byId("stop");
  showMessages(false);
  if (hadFocus) focusPrompt();
  if (!message.error && findNotice("server")) refreshServerInfo();
  else if (message.model) refreshModels();
}

const canSend = () => Boolean(promptField.value.trim() || draftFiles.length) && !isReadingFiles();

function send() {
  if (running || !canSend()) return;
  if (onDemand && !currentModel()) return openModels();
  const content = promptField.value;
  const files = readDraftFiles();
  chat.title ||= asTitle(content) || asTitle(files[0].name);
  chat.messages.push({ role: "user", content, files: files.length > 0 ? files : undefined });
  promptField.value = "";
  clearNotice("files");
  setDraftFiles([]);
  answer();
}

function regenerate() {
  if (running || chat.messages.at(-1)?.role !== "assistant") return;
  answer(chat.messages.pop());
  focusPrompt();
}

function stopAnswer() {
  running?.controller.abort();
}

const isTouchScreen = () => matchMedia("(hover: none)").matches;

/** @param {KeyboardEvent} event */
const isSendKey = ({ key, shiftKey, isComposing }) =>
  key === "Enter" && !shiftKey && !isComposing && !isTouchScreen();

// Focuses the message box, except on a touch screen, where the keyboard would cover the messages.
function focusPrompt() {
  if (!isTouchScreen()) promptField.focus();
}

/** @param {HTMLTextAreaElement} field */
function fitToText(field) {
  field.style.height = "auto";
  field.style.height = `${field.scrollHeight}px`;
}

function onPromptChanged() {
  withAutoScroll(() => fitToText(promptField));
  byId("send", HTMLButtonElement).disabled = !canSend();
  sessionValue("draft", promptField.value);
}
