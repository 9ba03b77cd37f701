// Retrieval for the page: searches the server's document index, and lists an answer's sources.

const wantsDocuments = () => !byId("documents").hidden && byId("use-documents").checked;

// Shows the "Answer from the documents" switch if the server has an index.
async function refreshDocumentInfo(key) {
  const stats = await request("rag/stats", key).then((response) => response.json(), () => null);
  byId("documents").hidden = !stats;
  if (!stats) return;
  const unit = stats.files === 1 ? "file" : "files";
  byId("document-count").textContent = `${stats.files.toLocaleString("en")} ${unit}`;
}

// Searches for the last question in `body`, and replaces it with a prompt that includes the
// passages found. Returns those passages.
async function addPassages(body, key, signal) {
  const question = body.messages.at(-1);
  const response = await request("rag/query", key, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ query: question.content, prompt: true }),
    signal,
  });
  const { prompt, results } = await response.json();
  question.content = prompt;
  return results.map(({ name, place, text }) => ({ name, place, text }));
}

function sourcesNode(sources) {
  const items = sources.map(({ name, place, text }, index) =>
    element("details", {}, [
      element("summary", {}, `[${index + 1}] ${name}, ${place}`),
      element("div", { dir: "auto" }, text),
    ]),
  );
  const node = element("section", { className: "sources" }, items);
  node.setAttribute("aria-label", "Sources");
  return node;
}
