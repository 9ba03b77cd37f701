// Renders a conversation's messages, and measures an answer's speed.

// Separates a message's reasoning from its answer. A server may leave the reasoning in a leading <think> block.
function splitThought({ content, reasoning }) {
  const match = content.match(/^\s*<think>([^]*?)(?:<\/think>\s*|$)/);
  const thought = ((reasoning ?? "") + (match?.[1] ?? "")).trim();
  return { thought, answer: content.slice(match?.[0].length ?? 0) };
}

function fillAnswer(node, message) {
  const { thought, answer } = splitThought(message);
  const details = node.querySelector(".thought");
  details.hidden = !thought;
  if (details.lastChild.textContent !== thought) details.lastChild.textContent = thought;
  renderMarkdown(node.querySelector(".text"), answer);
}

function questionNode(message) {
  const node = element("article", { className: "message user" });
  node.setAttribute("aria-label", "You");
  node.append(element("div", { className: "text", dir: "auto" }, message.content));
  return node;
}

// `again` regenerates the answer. It is null for all but the last one.
function answerNode(message, busy, again) {
  const node = element("article", { className: "message assistant" }, [
    element("details", { className: "thought" }, [element("summary", {}, "Reasoning"), element("div")]),
    element("div", { className: "text" }),
  ]);
  node.setAttribute("aria-label", "Answer");
  node.setAttribute("aria-busy", busy);
  fillAnswer(node, message);
  if (busy) return node;
  if (message.sources) node.append(sourcesNode(message.sources));
  if (message.error) node.append(element("p", { className: "error" }, message.error));
  const footer = node.appendChild(element("footer"));
  if (message.content) footer.append(copyButton(() => splitThought(message).answer));
  if (again) footer.append(textButton(message.content ? "Regenerate" : "Try again", again));
  footer.append(element("span", { className: "figures" }, message.figures ?? ""));
  return node;
}

// Keeps the end in view through a change, unless the reader has scrolled away from it.
function followingEnd(change, always = false) {
  const scroller = byId("scroller");
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;
  change();
  if (atEnd || always) scroller.scrollTop = scroller.scrollHeight;
}

// Counts the chunks of a stream, which are nearly its tokens, until the server's own figures come.
class Meter {
  #chunks = 0;
  #first = 0; // milliseconds
  #last = 0;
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
    const rate = this.#timings?.predicted_per_second ?? (seconds > 0.1 ? (this.#chunks - 1) / seconds : 0);
    return rate > 0 ? `${rate.toFixed(1)} tokens/s` : "";
  }

  summary(stopped) {
    const { predicted_n: tokens, prompt_ms: wait } = this.#timings ?? {};
    const count = tokens && `${tokens} ${tokens === 1 ? "token" : "tokens"}`;
    const parts = [count, this.rate, wait && `prompt ${(wait / 1000).toFixed(2)} s`, stopped ? "stopped" : this.#ending];
    return parts.filter(Boolean).join(" · ");
  }
}
