// Requests to the server. Paths are relative, so that the page also works under a proxy's prefix.

class ServerError extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

async function request(path, key, { headers, ...options } = {}) {
  const authorization = key ? { Authorization: `Bearer ${key}` } : {};
  const init = { ...options, headers: { ...headers, ...authorization } };
  const response = await fetch(path, init).catch(() => {
    throw new ServerError("The server cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    throw new ServerError("The API key is missing or wrong. Enter it in Settings.", 401);
  }
  const body = await response.json().catch(() => null);
  const reason = body?.error?.message ?? response.statusText;
  throw new ServerError(`The server answered ${response.status}: ${reason}`, response.status);
}

async function fetchProperties(key) {
  return (await request("props", key)).json();
}

// Streams a chat completion, calling onChunk with each event. Throws if the stream ends before
// [DONE].
async function streamChat({ body, key, conversation, signal }, onChunk) {
  const response = await request("v1/chat/completions", key, {
    method: "POST",
    headers: { "Content-Type": "application/json", "X-Conversation-Id": conversation },
    body: JSON.stringify({ ...body, stream: true }),
    signal,
  });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new ServerError("The connection was lost before the answer ended.");
    const lines = (rest + value).split(/\r?\n/);
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) {
        throw new ServerError(`The server stopped the answer: ${chunk.error.message}`);
      }
      onChunk(chunk);
    }
  }
}
