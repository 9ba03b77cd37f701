// Answers from the server's index of documents.

const wantsDocuments = () => !byId("documents").hidden && byId("use-documents").checked;

// A server without an index answers with an error, and the switch stays hidden.
async function describeDocuments(key) {
  const stats = await request("rag/stats", key).then((response) => response.json(), () => null);
  byId("documents").hidden = !stats;
  if (stats) byId("document-count").textContent = `${stats.files.toLocaleString("en")} ${stats.files === 1 ? "file" : "files"}`;
}

// Puts the passages before the last question in `body`, and gives them. Earlier turns keep only their questions.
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
    element("details", {}, [element("summary", {}, `[${index + 1}] ${name}, ${place}`), element("div", { dir: "auto" }, text)]),
  );
  const node = element("section", { className: "sources" }, items);
  node.setAttribute("aria-label", "Sources");
  return node;
}
