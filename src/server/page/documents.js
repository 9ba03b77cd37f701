// Retrieval for the page: searches the server's document index.

// How many earlier messages the server gets, to make sense of a follow-up question.
const SEARCH_HISTORY_MESSAGES = 6;

const documentsSwitch = byId("use-documents", HTMLInputElement);

const wantsDocuments = () => !byId("documents").hidden && documentsSwitch.checked;

// Shows the "Answer from the documents" switch if the server has an index.
async function refreshDocumentInfo() {
  /** @type {{files: number} | null} */
  const stats = await requestJson("rag/stats").catch(() => null);
  byId("documents").hidden = !stats;
  if (stats) byId("document-count").textContent = counted(stats.files, "file");
}

/**
 * Searches for the last of `messages`. Returns the passages found, and a prompt that holds them and
 * the question.
 * @param {Turn[]} messages
 * @param {AbortSignal} signal
 */
async function searchDocuments(messages, signal) {
  const turns = messages.map(({ role, content }) => ({ role, content }));
  const query = turns.pop()?.content;
  const body = { query, history: turns.slice(-SEARCH_HISTORY_MESSAGES), prompt: true };
  /** @type {{prompt: string, results: Source[]}} */
  const { prompt, results } = await requestJson("rag/query", body, { signal });
  return { prompt, sources: results.map(({ name, place, text }) => ({ name, place, text })) };
}
