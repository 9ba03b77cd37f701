// Renders a conversation's messages, and measures an answer's speed.

// Splits an assistant message into {reasoning, answer}. The reasoning may be in its own field or in
// a leading <think> block.
function splitReasoning({ content, reasoning }) {
  const match = content.match(/^\s*<think>([^]*?)(?:<\/think>\s*|$)/);
  const reasoningText = ((reasoning ?? "") + (match?.[1] ?? "")).trim();
  return { reasoning: reasoningText, answer: content.slice(match?.[0].length ?? 0) };
}

function renderAnswer(node, message) {
  const { reasoning, answer } = splitReasoning(message);
  const details = node.querySelector(".thought");
  details.hidden = !reasoning;
  if (details.lastChild.textContent !== reasoning) details.lastChild.textContent = reasoning;
  renderMarkdown(node.querySelector(".text"), answer);
}

function questionNode(message) {
  const node = element("article", { className: "message user" });
  node.setAttribute("aria-label", "You");
  node.append(element("div", { className: "text", dir: "auto" }, message.content));
  return node;
}

// Builds an assistant message's node. `busy` means that it is still streaming. `onRegenerate` is
// null for all but the last answer.
function answerNode(message, busy, onRegenerate) {
  const node = element("article", { className: "message assistant" }, [
    element("details", { className: "thought" }, [
      element("summary", {}, "Reasoning"),
      element("div"),
    ]),
    element("div", { className: "text" }),
  ]);
  node.setAttribute("aria-label", "Answer");
  node.setAttribute("aria-busy", busy);
  renderAnswer(node, message);
  if (busy) return node;
  if (message.sources) node.append(sourcesNode(message.sources));
  if (message.error) node.append(element("p", { className: "error" }, message.error));
  const footer = node.appendChild(element("footer"));
  if (message.content) footer.append(copyButton(() => splitReasoning(message).answer));
  const label = message.content ? "Regenerate" : "Try again";
  if (onRegenerate) footer.append(textButton(label, onRegenerate));
  footer.append(element("span", { className: "figures" }, message.figures ?? ""));
  return node;
}

// Runs `change`, then scrolls to the newest message, unless the reader had scrolled up and `always`
// is false.
function withAutoScroll(change, always = false) {
  const scroller = byId("scroller");
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;
  change();
  if (atEnd || always) scroller.scrollTop = scroller.scrollHeight;
}

// Measures tokens/s. It counts streamed chunks, about one for each token, until the server's
// `timings` arrive.
class SpeedMeter {
  #chunks = 0;
  #first = 0; // when the first chunk arrived, in milliseconds
  #last = 0; // when the latest one did
  #timings = null;
  #ending = "";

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

  summary(stopped) {
    const { predicted_n: tokens, prompt_ms: wait } = this.#timings ?? {};
    const count = tokens && `${tokens} ${tokens === 1 ? "token" : "tokens"}`;
    const prefill = wait && `prompt ${(wait / 1000).toFixed(2)} s`;
    const parts = [count, this.rate, prefill, stopped ? "stopped" : this.#ending];
    return parts.filter(Boolean).join(" · ");
  }
}
