// The model picker: the server's models that can chat, their load state, and the one that answers.

/**
 * @typedef {object} ServedModel an entry of GET /v1/models
 * @property {string} id
 * @property {{value: "loaded" | "loading" | "unloaded"}} [status] absent for the router's entry
 * @property {{purpose?: string, architecture?: string}} [meta]
 * @property {number} [size] in bytes
 * @property {string} [source] whose store the file is in
 * @property {boolean} [can_remove]
 */

const POLL_MILLISECONDS = 1000;
// The name under which a server with a router picks a model for each request.
const ROUTED_MODEL = "auto";

const modelsDialog = byId("models", HTMLDialogElement);

/** @type {ServedModel[]} */
let models = [];
let onDemand = false; // whether the server has every model of its machine, and can download more
let preferredModel = sessionValue("model"); // for a chat that has no model of its own yet
let modelContext = 0; // the context length of the model that answers, in tokens; 0 if unknown
let modelFacts = "";
let describedModel = ""; // the model and load state that those two were fetched for
let listedModels = ""; // what the dialog's list was drawn from
let pollTimer = 0;
let latestRefresh = 0;
/** @type {Set<string>} */
const loadingModels = new Set(); // those that this tab is waiting for

/** @param {number} bytes */
function formatSize(bytes) {
  if (bytes >= 1e9) return `${(bytes / 1e9).toFixed(1)} GB`;
  return bytes >= 1e6 ? `${Math.round(bytes / 1e6)} MB` : `${Math.ceil(bytes / 1e3)} kB`;
}

/** @param {ServedModel} model */
const stateOf = ({ id, status }) => (loadingModels.has(id) ? "loading" : status?.value);

/**
 * Returns the model that answers in the open chat: the chat's own if the server still has it.
 * @returns {ServedModel | undefined}
 */
function currentModel() {
  const named = (/** @type {unknown} */ name) => models.find(({ id }) => id === name);
  const chosen = named(chat.model) ?? named(preferredModel);
  if (chosen || !onDemand) return chosen ?? models[0];
  const lastUsed = store.newestFirst().find(({ model }) => named(model));
  return named(lastUsed?.model) ?? models.find((each) => stateOf(each) === "loaded") ?? models[0];
}

// The `model` field of a request. A server with one model needs none.
function modelField() {
  return onDemand || models.length > 1 ? { model: currentModel()?.id } : {};
}

/** @param {ServedModel} model */
function stateDot(model) {
  return element("span", { className: `dot ${stateOf(model) ?? "loaded"}` });
}

/** @param {ServedModel} model */
function modelRow(model) {
  const { id, size, source, meta } = model;
  const state = stateOf(model);
  const words = { loaded: "loaded", loading: "loading…", unloaded: "" };
  const owner = source !== "onebit" && source !== "folder" && source;
  const facts = state
    ? [words[state], size && formatSize(size), meta?.architecture, owner]
    : ["picks a model for each message"];
  const name = element("button", { className: "choose", onclick: () => chooseModel(model) }, [
    stateDot(model),
    element("strong", {}, id),
    element("small", {}, facts.filter(Boolean).join(" · ")),
  ]);
  name.setAttribute("aria-pressed", String(model === currentModel()));
  const row = element("li", {}, name);
  row.dataset.model = id;
  if (state === "loaded") {
    const unload = () => changeModel("models/unload", id);
    row.append(labelled(`Unload ${id}`, textButton("Unload", unload)));
  }
  if (onDemand && model.can_remove) {
    const remove = () =>
      confirm(`Delete ${id} from the server's disk?`) && changeModel("api/delete", id, "DELETE");
    row.append(iconButton("bin", `Delete ${id}`, remove));
  }
  return row;
}

function showModelList() {
  const filter = byId("model-filter", HTMLInputElement);
  const shown = models.filter(({ id }) => id.toLowerCase().includes(filter.value.toLowerCase()));
  filter.hidden = models.length < 8 && !filter.value;
  byId("no-models").hidden = shown.length > 0;
  byId("no-models").textContent = filter.value ? "No model has that name." : "No models yet.";
  byId("pull").hidden = !onDemand;
  const listed = JSON.stringify([shown, [...loadingModels], currentModel()?.id]);
  if (listed === listedModels) return;
  listedModels = listed;
  const focused = document.activeElement?.closest("li")?.dataset.model;
  const rows = shown.map(modelRow);
  byId("model-list").replaceChildren(...rows);
  rows.find((row) => row.dataset.model === focused)?.querySelector("button")?.focus();
}

function showModels() {
  const model = currentModel();
  const state = model && stateOf(model);
  const words = { loaded: "", loading: "loading…", unloaded: "not loaded" };
  const facts = [state && words[state], modelFacts];
  byId("model").textContent = model?.id ?? (onDemand ? "Choose a model" : "onebit");
  byId("model-state").replaceChildren(model ? stateDot(model) : "");
  byId("model-facts").textContent = facts.filter(Boolean).join(" · ");
  byId("first-model").hidden = !onDemand || Boolean(model);
  showModelList();
}

// Fetches the device, the context length and the sampling defaults of the model that answers.
async function describeModel() {
  const model = currentModel();
  // Asking makes the server open the model, or even convert it, so it waits for a sign of use.
  const isInUse = model?.id === chat.model || model?.status?.value === "loaded";
  const isWanted = !onDemand || isInUse || draftFiles.length > 0;
  const described = model ? `${model.id} ${model.status?.value} ${isWanted}` : "";
  if (described === describedModel) return;
  if (!describedModel.startsWith(`${model?.id} `)) [modelContext, modelFacts] = [0, ""];
  describedModel = described;
  if (!model?.status || !isWanted) return;
  // A model that cannot be opened says why when it is loaded or asked.
  const query = new URLSearchParams({ model: model.id });
  const properties = await requestJson(`props?${query}`).catch(() => null);
  if (!properties || described !== describedModel) return;
  const { n_ctx: context, params } = properties.default_generation_settings;
  modelContext = context;
  modelFacts = `${properties.device} · context of ${counted(context, "token")}`;
  showSamplingDefaults(params);
  warnOfSize();
  showModels();
}

// Fetches the list, and goes on doing so while it is on screen or a model may be loading.
async function refreshModels() {
  clearTimeout(pollTimer);
  const refresh = ++latestRefresh;
  try {
    /** @type {{data: ServedModel[], on_demand?: boolean}} */
    const list = await requestJson("v1/models");
    if (refresh !== latestRefresh) return;
    models = list.data.filter(({ meta }) => (meta?.purpose ?? "text") === "text");
    onDemand = Boolean(list.on_demand);
    clearNotice("server");
  } catch (error) {
    if (refresh !== latestRefresh || findNotice("answer")) return;
    const needsKey = error instanceof ServerError && error.status === 401;
    const [label, action] = needsKey ? ["Enter key", openSettings] : ["Retry", refreshServerInfo];
    return showNotice("server", errorText(error), { actions: { [label]: action } });
  }
  describeModel();
  showModels();
  const isLoading = models.some((each) => stateOf(each) === "loading");
  const isWaiting = running && currentModel()?.status?.value === "unloaded";
  if (modelsDialog.open || isLoading || isWaiting) {
    pollTimer = setTimeout(refreshModels, POLL_MILLISECONDS);
  }
}

async function refreshServerInfo() {
  await Promise.all([refreshModels(), refreshDocumentInfo()]);
}

/** @param {string} text for the dialog, or for a notice if that is closed; "" clears it */
function showModelError(text) {
  const error = byId("models-error");
  error.textContent = text;
  error.hidden = !text;
  if (text && !modelsDialog.open) showNotice("model", text);
  else clearNotice("model");
}

/**
 * @param {string} path of the route that loads, unloads or deletes
 * @param {string} model
 */
async function changeModel(path, model, method = "POST") {
  showModelError("");
  await request(path, { model }, { method }).catch((error) => showModelError(reasonOf(error)));
  loadingModels.delete(model);
  await refreshModels();
}

/**
 * Makes `model` answer in the open chat and in new ones, and starts to load it.
 * @param {ServedModel} model
 */
function chooseModel(model) {
  chat.model = preferredModel = model.id;
  sessionValue("model", model.id);
  if (store.chats.has(chat.id)) store.add(chat);
  save();
  modelsDialog.close();
  focusPrompt();
  if (stateOf(model) === "unloaded") {
    loadingModels.add(model.id);
    changeModel("models/load", model.id);
  }
  describeModel();
  showModels();
}

function openModels() {
  if (modelsDialog.open) return;
  showModelError("");
  modelsDialog.showModal();
  const chosen = byId("model-list").querySelector("[aria-pressed=true]");
  if (chosen instanceof HTMLElement) chosen.focus();
  refreshModels().then(suggestDownloads);
}
