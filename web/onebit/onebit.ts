// onebit in the browser. Each model runs in a worker of its own. docs/reference/browser.md is the manual.

import * as checks from "./checks.js";
import { check, checkOptions, whole } from "./checks.js";
import { Connection } from "./connection.js";
import { OnebitError } from "./error.js";
import type { NamedSource } from "./protocol.js";
import { streamReply } from "./reply.js";
import { support } from "./support.js";
import type { LoadOptions, Message, ModelInfo, Reply, ReplyOptions, Source, TokenizeOptions } from "./types.js";

export { OnebitError, type ErrorCode } from "./error.js";
export { support, type Support } from "./support.js";
export type {
  LoadOptions,
  Message,
  ModelInfo,
  Piece,
  Progress,
  Reply,
  ReplyOptions,
  Result,
  Source,
  TokenizeOptions,
} from "./types.js";

const MAX_THREADS = 64;
const MAX_CONTEXT = 2 ** 24;

const LOAD_CHECKS = {
  threads: whole(1, MAX_THREADS),
  context: whole(1, MAX_CONTEXT),
  byteCache: checks.FLAG,
  embeddings: checks.FLAG,
  chatTemplate: checks.TEXT,
  onProgress: checks.FUNCTION,
  signal: checks.SIGNAL,
};

const REPLY_CHECKS = {
  maxTokens: whole(0),
  temperature: checks.NUMBER,
  topK: whole(0),
  topP: checks.NUMBER,
  minP: checks.NUMBER,
  repeatPenalty: checks.NUMBER,
  presencePenalty: checks.NUMBER,
  seed: whole(0, Number.MAX_SAFE_INTEGER),
  reasoningBudget: whole(0),
  ignoreEnd: checks.FLAG,
  stop: checks.TEXTS,
  jsonSchema: checks.OBJECT,
  grammar: checks.TEXT,
  signal: checks.SIGNAL,
};

/** A loaded model. Replies and embeddings take turns, in the order of their calls. */
export class Model {
  readonly #connection: Connection;
  readonly info: Readonly<ModelInfo>;

  /** @internal */
  constructor(connection: Connection, info: ModelInfo) {
    this.#connection = connection;
    this.info = info;
  }

  async tokenize(text: string, options: TokenizeOptions = {}): Promise<Int32Array> {
    check("the text", text, checks.TEXT);
    checkOptions(options, { addBos: checks.FLAG, parseSpecial: checks.FLAG });
    return this.#connection.call("tokenize", { ...options, text }).done;
  }

  async detokenize(tokens: Int32Array | readonly number[]): Promise<string> {
    check("the tokens", tokens, checks.TOKENS);
    return this.#connection.call("detokenize", Int32Array.from(tokens)).done;
  }

  /** Generates the assistant's next message. Pass the whole conversation each time; its prefix is cached. */
  chat(messages: readonly Message[], options: ReplyOptions = {}): Reply {
    check("the messages", messages, checks.MESSAGES);
    return this.#reply(messages.map(({ role, content }) => ({ role, content })), options);
  }

  /** Continues `prompt`, with no chat template. Text that spells a control token becomes that token. */
  generate(prompt: string, options: ReplyOptions = {}): Reply {
    check("the prompt", prompt, checks.TEXT);
    return this.#reply(prompt, options);
  }

  /** Returns an embedding of unit length for each text. */
  async embed(texts: readonly string[], options: { signal?: AbortSignal } = {}): Promise<Float32Array[]> {
    check("the texts", texts, checks.TEXTS);
    checkOptions(options, { signal: checks.SIGNAL });
    return this.#connection.call("embed", [...texts], options.signal).done;
  }

  /** Cancels every reply and embedding that is running or waiting. */
  cancel(): void {
    this.#connection.cancelAll();
  }

  /** Frees the model's memory and threads. Calls that are open, or come later, fail with the code "closed". */
  close(): void {
    this.#connection.end(new OnebitError("closed", "the model has been closed"));
  }

  #reply(input: string | Message[], options: ReplyOptions): Reply {
    checkOptions(options, REPLY_CHECKS);
    const { signal, jsonSchema, stop, ...rest } = options;
    const sampling = { ...rest, stop: stop && [...stop], jsonSchema: jsonSchema && JSON.stringify(jsonSchema) };
    return streamReply((onPiece) => this.#connection.call("reply", { input, sampling }, signal, onPiece));
  }
}

function fileName(url: URL): string {
  const last = url.protocol.startsWith("http") ? url.pathname.slice(url.pathname.lastIndexOf("/") + 1) : "";
  try {
    return decodeURIComponent(last);
  } catch {
    return last;
  }
}

// Gives a source a safe file name, which appears in messages and by which the engine finds a model's shards.
function nameSource(source: Source): NamedSource {
  const named = (name: string, data: Blob | string) => ({
    name: /[^.-]/.test(name) ? name.replace(/[/\0]/g, "_").slice(-200) : "model",
    data,
  });
  if (source instanceof Blob) return named(source instanceof File ? source.name : "", source);
  if (!(source instanceof URL) && (typeof source !== "string" || source === "")) {
    throw new OnebitError("bad_input", "a model must be a File, a Blob or a URL");
  }
  try {
    const url = new URL(source, globalThis.document?.baseURI ?? location.href);
    return named(fileName(url), url.href);
  } catch {
    throw new OnebitError("bad_input", `${source} is not a valid URL`);
  }
}

/** Loads a model, or a list of all of its shards. */
export async function load(source: Source | readonly Source[], options: LoadOptions = {}): Promise<Model> {
  checkOptions(options, LOAD_CHECKS);
  const sources = [source].flat().map(nameSource);
  if (sources.length === 0 || new Set(sources.map(({ name }) => name)).size < sources.length) {
    throw new OnebitError("bad_input", "a list must hold each shard of one model, once");
  }
  const here = support();
  const { onProgress, signal, threads = here.threads, ...rest } = options;
  if (here.problem) throw new OnebitError("unsupported", here.problem);
  if (threads > 1 && !here.isolated) {
    throw new OnebitError(
      "unsupported",
      `${threads} threads need a page served over HTTPS or from localhost, with the headers ` +
        "Cross-Origin-Opener-Policy: same-origin and Cross-Origin-Embedder-Policy: require-corp",
    );
  }

  const connection = new Connection();
  const abort = () => connection.end(new OnebitError("cancelled", "loading was cancelled"));
  if (signal?.aborted) abort();
  signal?.addEventListener("abort", abort);
  try {
    const input = { sources, options: { ...rest, threads, relaxed: here.relaxed } };
    return new Model(connection, await connection.call("load", input, undefined, onProgress).done);
  } catch (error) {
    abort();
    throw error;
  } finally {
    signal?.removeEventListener("abort", abort);
  }
}
