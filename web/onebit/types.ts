// The module's public types.

/** A GGUF or 1BP file, or its URL. */
export type Source = Blob | URL | string;

export interface Progress {
  /** The engine starts, the file is read or downloaded, and then the weights are prepared. */
  stage: "starting" | "reading" | "preparing";
  name: string;
  /** Bytes of that file. The total is null where a server does not give it. */
  loaded: number;
  total: number | null;
}

export interface LoadOptions {
  /** More than one needs a cross-origin isolated page. The default is `support().threads`. */
  threads?: number;
  /** The context size in tokens. By default the least of the model's own, 4096 and what fits. */
  context?: number;
  /** Quantises the KV cache to 8 bits from FP16, which nearly halves its memory. */
  byteCache?: boolean;
  /** A language model gives embeddings instead of text. An encoder always does. */
  embeddings?: boolean;
  /** A Jinja chat template to use in place of the model's own. */
  chatTemplate?: string;
  onProgress?: (progress: Progress) => void;
  signal?: AbortSignal;
}

export interface ModelInfo {
  /** The name of the model's file. */
  name: string;
  architecture: string;
  /** Such as "cpu, wasm kernels, 4 threads". */
  device: string;
  threads: number;
  context: number;
  vocabulary: number;
  /** The context size that the model was trained for. */
  trainedContext: number;
  /** The length of an embedding, or 0 if the model gives none. */
  embeddingSize: number;
  /** Bytes of WebAssembly memory that the model takes with a full KV cache. */
  memory: number;
  /** What the engine warned of while loading. */
  warnings: string[];
}

export interface TokenizeOptions {
  /** Adds BOS, and EOS, if the model's tokenizer does. */
  addBos?: boolean;
  /** Text that spells a control token becomes that token. */
  parseSpecial?: boolean;
}

export interface Message {
  role: "system" | "user" | "assistant";
  /** Always plain text: it cannot spell a control token. */
  content: string;
}

export interface ReplyOptions {
  /** By default the reply runs until an end token or a full context. */
  maxTokens?: number;
  /** By default the model's own, or 0.8; 0 is greedy. */
  temperature?: number;
  /** By default the model's own, or 40; 0 is off. */
  topK?: number;
  /** By default the model's own, or 0.95; 1 is off. */
  topP?: number;
  /** By default the model's own, or 0.05; 0 is off. */
  minP?: number;
  /** By default the model's own, or 1, which is off. */
  repeatPenalty?: number;
  /** By default the model's own, or 0, which is off. */
  presencePenalty?: number;
  seed?: number;
  /** The most tokens of reasoning in a chat; 0 turns reasoning off. */
  reasoningBudget?: number;
  /** Keeps generating after an end token. */
  ignoreEnd?: boolean;
  /** Stop strings, which end the reply and are left out of it. */
  stop?: readonly string[];
  /** A JSON schema that the content must follow. */
  jsonSchema?: object;
  /** A GBNF grammar that the content must follow, in place of a schema. */
  grammar?: string;
  signal?: AbortSignal;
}

/** A streamed part of a reply, in whole characters. */
export interface Piece {
  part: "content" | "reasoning";
  text: string;
}

export interface Result {
  content: string;
  reasoning: string;
  finish: "stop" | "length" | "context" | "cancelled";
  promptTokens: number;
  /** The prompt tokens that were reused from the KV cache of earlier calls. */
  cachedTokens: number;
  generatedTokens: number;
  promptSeconds: number;
  /** From the first token to the last. */
  generationSeconds: number;
}

/** A reply that is being generated. Leaving a `for await` loop over it cancels it. */
export interface Reply extends AsyncIterable<Piece> {
  /** Settles whether or not the pieces are read. A cancelled reply is no error. */
  readonly result: Promise<Result>;
  cancel(): void;
}
