// The settings dialog: system prompt, sampling, API key and theme.

const settingsDialog = byId("settings", HTMLDialogElement);
const systemField = byId("system", HTMLTextAreaElement);
const keyField = byId("key", HTMLInputElement);
const themeField = byId("theme", HTMLSelectElement);
const samplingFields = [...byId("sampling").querySelectorAll("input")];

/** @param {Record<string, number | undefined>} defaults the server's, by llama-server's names */
function showSamplingDefaults(defaults) {
  for (const field of samplingFields) {
    const value = defaults[field.name === "max_tokens" ? "n_predict" : field.name];
    field.dataset.unset ??= field.placeholder;
    field.placeholder = value === undefined || value === -1 ? field.dataset.unset : String(value);
  }
}

function applyTheme() {
  document.documentElement.dataset.theme = store.settings.theme;
}

function openSettings() {
  if (settingsDialog.open) return;
  const { system, theme, sampling } = store.settings;
  systemField.value = system;
  themeField.value = theme;
  keyField.value = apiKey;
  for (const field of samplingFields) field.value = String(sampling[field.name] ?? "");
  settingsDialog.showModal();
}

function saveSettings() {
  const given = samplingFields.filter((field) => field.value !== "");
  const sampling = Object.fromEntries(given.map((field) => [field.name, field.valueAsNumber]));
  apiKey = keyField.value.trim();
  sessionValue("key", apiKey);
  tryStorage(() => {
    store.saveSettings({ system: systemField.value, theme: themeField.value, sampling });
    store.flush();
  });
  applyTheme();
  refreshServerInfo();
}
