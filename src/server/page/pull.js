// Downloads a model through Ollama's POST /api/pull, and shows the progress.

/**
 * @typedef {object} PullEvent a line of the response
 * @property {string} [status]
 * @property {number} [total] bytes of the file that is being fetched
 * @property {number} [completed]
 * @property {string} [model] on success, the name under which it is listed
 * @property {string} [error]
 */

const pullField = byId("pull-name", HTMLInputElement);

/** @type {AbortController | null} */
let pulling = null;

// Offers the catalogue's names as the user types one.
async function suggestDownloads() {
  if (!onDemand) return;
  /** @type {{data: {id: string, size?: number}[]} | null} */
  const catalogue = await requestJson("models/catalogue").catch(() => null);
  const options = (catalogue?.data ?? []).map(({ id, size }) =>
    element("option", { value: id, label: size ? formatSize(size) : "" }),
  );
  byId("catalogue").replaceChildren(...options);
}

/** @param {PullEvent | null} event null once the download has ended */
function showPull(event) {
  byId("pull-start").hidden = event !== null;
  byId("pull-progress").hidden = event === null;
  byId("downloading").hidden = event === null;
  if (event === null) return;
  const { status = "", total, completed = 0 } = event;
  const bar = byId("pull-bar", HTMLProgressElement);
  if (total) bar.value = completed / total;
  else bar.removeAttribute("value");
  if (byId("pull-status").textContent !== status) byId("pull-status").textContent = status;
  byId("pull-amount").textContent = total ? `${formatSize(completed)} of ${formatSize(total)}` : "";
  byId("downloading").textContent = total ? `↓ ${Math.floor((100 * completed) / total)}%` : "↓";
}

/**
 * Returns the name under which the server lists the model.
 * @param {string} model
 * @param {AbortSignal} signal
 */
async function download(model, signal) {
  for await (const line of linesOf(await request("api/pull", { model }, { signal }))) {
    if (!line.trim()) continue;
    /** @type {PullEvent} */
    const event = JSON.parse(line);
    if (event.error) throw new ServerError(event.error);
    if (event.status === "success") return event.model ?? model;
    showPull(event);
  }
  throw new ServerError("The connection was lost. Download it again to resume.");
}

// Downloads the model that the field names. It is chosen if the user is still watching.
async function pull() {
  const name = pullField.value.trim();
  if (pulling || !name) return;
  pulling = new AbortController();
  const { signal } = pulling;
  showModelError("");
  showPull({ status: `Looking for ${name}` });
  byId("pull-cancel").focus();
  const id = await download(name, signal).catch((error) => {
    if (!signal.aborted) showModelError(reasonOf(error));
  });
  pulling = null;
  showPull(null);
  if (modelsDialog.open) pullField.focus();
  if (!id) return;
  pullField.value = "";
  await refreshModels();
  const model = models.find((each) => each.id === id);
  if (model && modelsDialog.open) return chooseModel(model);
  /** @type {Record<string, () => void>} */
  const actions = model ? { "Use it": () => (clearNotice("model"), chooseModel(model)) } : {};
  const text = `Downloaded ${id}.${model ? "" : " It cannot chat, so it is not listed here."}`;
  showNotice("model", text, { role: "status", actions });
}
