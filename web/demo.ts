// The demo page: choosing and loading a model. chat.ts has the conversation.

import { useModel } from "./chat.js";
import { describe, formatBytes } from "./onebit/error.js";
import { load, support, type Model, type Progress, type Source } from "./onebit/onebit.js";
import { byId, counted, field, numberIn } from "./page.js";
import { clearNotice, showNotice } from "./transcript.js";

const here = support();
let loading: AbortController | null = null;

function showView(view: "choice" | "loading" | "chat"): void {
  byId("choice").hidden = view !== "choice";
  byId("loading").hidden = view !== "loading";
  byId("chooser").hidden = view === "chat";
  for (const id of ["bar", "scroller", "composer"]) byId(id).hidden = view !== "chat";
  if (view !== "chat") byId(view === "choice" ? "choose" : "cancel").focus();
}

function showProblem(text: string): void {
  byId("problem").textContent = text;
  byId("problem").hidden = !text;
}

function showProgress({ stage, name, loaded, total }: Progress, verb: string): void {
  const text = { starting: "Starting the engine", reading: `${verb} ${name}`, preparing: `Preparing ${name}` }[stage];
  if (byId("stage").textContent !== text) byId("stage").textContent = text;
  const reading = stage === "reading";
  byId("amount").textContent = reading ? formatBytes(loaded) + (total ? ` of ${formatBytes(total)}` : "") : "";
  if (reading && total) byId("progress").setAttribute("value", String(loaded / total));
  else byId("progress").removeAttribute("value");
}

function showModel(model: Model): void {
  const { name, threads, context, memory, warnings } = model.info;
  byId("model").textContent = name;
  byId("model-facts").textContent = `${counted(threads, "thread")} · context ${context} · ${formatBytes(memory)}`;
  if (warnings.length > 0) showNotice("model", warnings.join(" · "), { role: "status" });
  showView("chat");
  useModel(model);
}

async function open(source: Source[], verb: string): Promise<void> {
  const options = byId("threads").closest("details");
  for (const input of [field("threads"), field("context")]) {
    if (input.checkValidity()) continue;
    options?.setAttribute("open", "");
    return void input.reportValidity();
  }
  loading = new AbortController();
  const { signal } = loading;
  const onProgress = (progress: Progress) => showProgress(progress, verb);
  showProblem("");
  showView("loading");
  onProgress({ stage: "starting", name: "", loaded: 0, total: null });
  try {
    const sizes = { threads: numberIn("threads"), context: numberIn("context") };
    const model = await load(source, { ...sizes, onProgress, signal });
    if (model.info.embeddingSize === 0) return showModel(model);
    model.close();
    throw new Error(`${model.info.name} is an encoder: it gives embeddings, and cannot chat`);
  } catch (error) {
    showView("choice");
    if (!signal.aborted) showProblem(describe(error));
  } finally {
    loading = null;
  }
}

function openFiles(files: FileList | null | undefined): void {
  if (files?.length && !byId("choice").hidden) void open([...files], "Reading");
}

byId("choose").onclick = () => field("file").click();
field("file").onchange = () => {
  openFiles(field("file").files);
  field("file").value = ""; // so that the same file can be chosen again
};
byId("choice").onsubmit = (event) => {
  event.preventDefault();
  void open([field("url").value.trim()], "Downloading");
};
byId("cancel").onclick = () => loading?.abort();
addEventListener("keydown", (event) => {
  if (event.key === "Escape") loading?.abort();
});
byId("unload").onclick = () => {
  useModel(null);
  clearNotice("model");
  showView("choice");
};

// A dropped file is loaded as a model. By default the browser would navigate to it.
for (const type of ["dragover", "dragleave", "drop"] as const) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") openFiles(event.dataTransfer.files);
  });
}

// ?model=URL only fills in the field, so that a link cannot start a download.
field("url").value = new URLSearchParams(location.search).get("model") ?? "";
field("threads").placeholder = String(here.threads);
field("threads").disabled = !here.isolated;
byId("abilities").textContent = here.isolated
  ? `This page may use threads, and takes ${here.threads} unless you say otherwise.`
  : "This page runs on one thread, because its server does not isolate it from other origins.";
if (here.problem) {
  showProblem(here.problem);
  byId("choice").hidden = true;
}
