// Renders a conversation's messages.

/** @typedef {Omit<Message, "role">} Shown */

/**
 * Splits an assistant message into its reasoning and its answer. The reasoning may be in its own
 * field or in a leading <think> block.
 * @param {Shown} message
 */
function splitReasoning({ content, reasoning }) {
  const match = content.match(/^\s*<think>([^]*?)(?:<\/think>\s*|$)/);
  const reasoningText = ((reasoning ?? "") + (match?.[1] ?? "")).trim();
  return { reasoning: reasoningText, answer: content.slice(match?.[0].length ?? 0) };
}

// Each answer's rendered parts. They outlive its node, so that a redraw typesets nothing again.
/** @type {WeakMap<Shown, {details: HTMLElement, thought: HTMLElement, text: HTMLElement}>} */
const answerParts = new WeakMap();

/**
 * Brings the reasoning and the text of the message's node up to date.
 * @param {Shown} message
 */
function renderAnswer(message) {
  let parts = answerParts.get(message);
  if (!parts) {
    const thought = element("div", { dir: "auto" });
    const summary = element("summary", {}, "Reasoning");
    const details = element("details", { className: "thought" }, [summary, thought]);
    parts = { details, thought, text: element("div", { className: "text" }) };
    answerParts.set(message, parts);
  }
  const { reasoning, answer } = splitReasoning(message);
  parts.details.hidden = !reasoning;
  if (parts.thought.textContent !== reasoning) parts.thought.textContent = reasoning;
  renderMarkdown(parts.text, answer);
  return [parts.details, parts.text];
}

/**
 * A list of texts that are folded away under their titles.
 * @param {"Sources" | "Files"} label
 * @param {{title: string, text: string}[]} items
 */
function foldedTexts(label, items) {
  const nodes = items.map(({ title, text }) =>
    element("details", {}, [element("summary", {}, title), element("div", { dir: "auto" }, text)]),
  );
  return labelled(label, element("section", { className: label.toLowerCase() }, nodes));
}

/**
 * @param {Shown} message
 * @param {Child[]} controls for its footer
 */
function questionNode({ content, files }, controls = []) {
  const node = labelled("You", element("article", { className: "message user" }));
  const attached = files?.map(({ name, text }) => ({ title: name, text }));
  if (attached) node.append(foldedTexts("Files", attached));
  if (content.trim()) node.append(element("div", { className: "text", dir: "auto" }, content));
  if (controls.length > 0) node.append(element("footer", {}, controls));
  return node;
}

/**
 * @param {Shown} message
 * @param {boolean} busy whether it is still streaming
 * @param {(() => void) | null} onRegenerate null for all but the last answer
 * @param {Child[]} controls more for its footer
 */
function answerNode(message, busy, onRegenerate, controls = []) {
  const node = element("article", { className: "message assistant" }, renderAnswer(message));
  labelled("Answer", node).setAttribute("aria-busy", String(busy));
  if (busy) return node;
  const sources = message.sources?.map(({ name, place, text }, index) => ({
    title: `[${index + 1}] ${name}, ${place}`,
    text,
  }));
  if (sources) node.append(foldedTexts("Sources", sources));
  if (message.error) node.append(element("p", { className: "error" }, message.error));
  const footer = node.appendChild(element("footer"));
  if (message.content) footer.append(copyButton(() => splitReasoning(message).answer));
  const label = message.content ? "Regenerate" : "Try again";
  if (onRegenerate) footer.append(textButton(label, onRegenerate));
  const figures = [message.model, message.figures].filter(Boolean).join(" · ");
  footer.append(...controls, element("span", { className: "figures" }, figures));
  return node;
}

/**
 * Runs `change`, then scrolls to the newest message, unless the reader had scrolled up and `always`
 * is false.
 * @param {() => void} change
 */
function withAutoScroll(change, always = false) {
  const scroller = byId("scroller");
  const { scrollTop, scrollHeight, clientHeight } = scroller;
  change();
  const atEnd = scrollHeight - scrollTop - clientHeight < 24;
  scroller.scrollTop = atEnd || always ? scroller.scrollHeight : scrollTop;
}
