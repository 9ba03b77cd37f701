// Requests to the server. Paths are relative, so that the page also works under a proxy's prefix.

/**
 * @typedef {{role: string, content: string}} Turn a message as the server takes it
 *
 @typedef {{content?: string, reasoning_content?: string}} Delta
 *
 * @typedef {object} Chunk an event of a streamed chat completion
 * @property {string} [model]
 * @property {{delta?: Delta, finish_reason?: string}[]} [choices]
 * @property {{predicted_n: number, predicted_per_second: number, prompt_ms: number}} [timings]
 * @property {{message: string}} [error]
 *
 * @typedef {{method?: string, headers?: HeadersInit, signal?: AbortSignal}} RequestOptions
 */

class ServerError extends Error {
  /** @param {string} message */
  constructor(message, status = 0, reason = message) {
    super(message);
    this.status = status; // 0 if there was no response
    this.reason = reason; // in the server's own words
  }
}

/** @param {unknown} error */
const reasonOf = (error) => (error instanceof ServerError ? error.reason : errorText(error));

/**
 * Sends a GET, or a POST if there is a body. Throws a ServerError unless it succeeds.
 * @param {string} path
 * @param {object} [body] to send as JSON
 * @param {RequestOptions} options
 */
async function request(path, body, { method = body ? "POST" : "GET", headers, signal } = {}) {
  const all = new Headers(headers);
  if (apiKey) all.set("Authorization", `Bearer ${apiKey}`);
  if (body) all.set("Content-Type", "application/json");
  const init = { method, headers: all, body: body && JSON.stringify(body), signal };
  const response = await fetch(path, init).catch(() => {
    throw new ServerError("The server cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    throw new ServerError("The API key is missing or wrong. Enter it in Settings.", 401);
  }
  // The error is an object, or on Ollama's routes a string.
  const error = (await response.json().catch(() => null))?.error;
  const reason = error?.message ?? error ?? response.statusText;
  const { status } = response;
  throw new ServerError(`The server answered ${status}: ${reason}`, status, reason);
}

/** @type {(path: string, body?: object, options?: RequestOptions) => Promise<any>} */
const requestJson = async (path, body, options) => (await request(path, body, options)).json();

/**
 * Yields the whole lines of a response as they arrive. It ends quietly if the connection is lost.
 * @param {Response} response
 */
async function* linesOf(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const part = await reader?.read().catch(() => null);
    if (!part || part.done) return;
    const lines = (rest + part.value).split(/\r?\n/);
    rest = lines.pop() ?? "";
    yield* lines;
  }
}

/**
 * Yields each event of a chat completion. Throws if the stream ends before [DONE].
 * @param {object} body
 * @param {string} conversation its id, by which a load balancer picks a replica
 * @param {AbortSignal} signal
 */
async function* streamChat(body, conversation, signal) {
  const options = { headers: { "X-Conversation-Id": conversation }, signal };
  const response = await request("v1/chat/completions", { ...body, stream: true }, options);
  for await (const line of linesOf(response)) {
    if (!line.startsWith("data:")) continue;
    const data = line.slice("data:".length).trim();
    if (data === "[DONE]") return;
    /** @type {Chunk} */
    const chunk = JSON.parse(data);
    if (chunk.error) throw new ServerError(`The server stopped the answer: ${chunk.error.message}`);
    yield chunk;
  }
  throw new ServerError("The connection was lost before the answer ended.");
}
