// The demo page's chat. The conversation is kept when another model is loaded.

import { describe } from "./onebit/error.js";
import type { Message, Model, Result } from "./onebit/onebit.js";
import { byId, counted, field, numberIn } from "./page.js";
import { answerNode, renderAnswer, withAutoScroll, questionNode, type Shown } from "./transcript.js";

interface Turn {
  question: string;
  answer: Shown;
  node: HTMLElement; // the element that shows the answer
}

const ENDINGS = { stop: "", length: "reached the token limit", context: "the context is full", cancelled: "stopped" };

const prompt = field("prompt");
let model: Model | null = null;
let turns: Turn[] = [];
let running: AbortController | null = null;

function figures(result: Result): string {
  const { generatedTokens: tokens, generationSeconds: seconds } = result;
  const parts = [
    tokens > 0 && counted(tokens, "token"),
    tokens > 1 && seconds > 0 && `${((tokens - 1) / seconds).toFixed(1)} tokens/s`,
    tokens > 0 && `prompt ${result.promptSeconds.toFixed(2)} s`,
    ENDINGS[result.finish],
  ];
  return parts.filter(Boolean).join(" · ");
}

// The messages to send for `last`. Earlier reasoning, and questions that got no answer, are left out.
function conversation(last: Turn): Message[] {
  const system = field("system").value.trim();
  const messages: Message[] = system ? [{ role: "system", content: system }] : [];
  for (const { question, answer } of turns.filter((turn) => turn !== last && turn.answer.content)) {
    messages.push({ role: "user", content: question }, { role: "assistant", content: answer.content });
  }
  return [...messages, { role: "user", content: last.question }];
}

function show(turn: Turn, busy: boolean, onRegenerate: (() => void) | null): void {
  const node = answerNode(turn.answer, busy, onRegenerate);
  withAutoScroll(() => turn.node.replaceWith(node), busy);
  turn.node = node;
}

function setRunning(controller: AbortController | null): void {
  running = controller;
  const focused = document.activeElement;
  byId("send").hidden = controller !== null;
  byId("stop").hidden = controller === null;
  byId("rate").textContent = "";
  if (focused === byId("send") || focused === byId("stop") || focused?.closest(".message")) prompt.focus();
}

async function stream(turn: Turn, from: Model, signal: AbortSignal): Promise<void> {
  const options = { temperature: numberIn("temperature"), maxTokens: numberIn("max-tokens"), signal };
  const reply = from.chat(conversation(turn), options);
  let pieces = 0; // about the number of tokens so far
  let first = 0;
  for await (const { part, text } of reply) {
    turn.answer[part] += text;
    withAutoScroll(() => renderAnswer(turn.answer));
    if (pieces++ === 0) first = performance.now();
    const seconds = (performance.now() - first) / 1000;
    if (seconds > 0.3) byId("rate").textContent = `${((pieces - 1) / seconds).toFixed(1)} tokens/s`;
  }
  turn.answer.figures = figures(await reply.result);
}

async function answer(turn: Turn): Promise<void> {
  if (!model || running) return;
  const controller = new AbortController();
  const before = turn.answer;
  setRunning(controller);
  turn.answer = { content: "", reasoning: "" };
  show(turn, true, null);
  try {
    await stream(turn, model, controller.signal);
  } catch (error) {
    if (controller.signal.aborted) turn.answer.figures = ENDINGS.cancelled;
    else turn.answer.error = describe(error);
  }
  if (before.content && !turn.answer.content) turn.answer = { ...before, error: turn.answer.error };
  setRunning(null);
  show(turn, false, () => void answer(turn));
  byId("announcer").textContent = turn.answer.error ?? turn.answer.content;
}

function ask(): void {
  const question = prompt.value.trim();
  if (!question || running) return;
  const previous = turns.at(-1);
  if (previous) show(previous, false, null);
  const turn = { question, answer: { content: "" }, node: document.createElement("article") };
  turns.push(turn);
  byId("messages").append(questionNode({ content: question }), turn.node);
  prompt.value = "";
  void answer(turn);
}

export function useModel(loaded: Model | null): void {
  running?.abort();
  model?.close();
  model = loaded;
  if (loaded) prompt.focus();
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  ask();
};
prompt.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(hover: none)").matches) return;
  event.preventDefault();
  ask();
};
byId("stop").onclick = () => running?.abort();
byId("new-chat").onclick = () => {
  running?.abort();
  turns = [];
  byId("messages").replaceChildren();
  prompt.focus();
};

const settings = byId("settings") as HTMLDialogElement;
byId("open-settings").onclick = () => settings.showModal();
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !settings.open) running?.abort();
});
