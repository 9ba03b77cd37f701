// What the module takes and gives.

/** A GGUF or 1BP file, or its address. */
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
  /** In tokens. By default the model's own, or 4096, or what fits, whichever is least. */
  context?: number;
  /** Keeps the context in 8 bits instead of 16, which nearly halves its memory. */
  byteCache?: boolean;
  /** A language model gives embeddings instead of text. An encoder always does. */
  embeddings?: boolean;
  /** Jinja source, in place of the model's own. */
  chatTemplate?: string;
  onProgress?: (progress: Progress) => void;
  signal?: AbortSignal;
}

export interface ModelInfo {
  /** The file's. */
  name: string;
  architecture: string;
  /** Such as "cpu, wasm kernels, 4 threads". */
  device: string;
  threads: number;
  context: number;
  vocabulary: number;
  /** The most that the model was made for. */
  trainedContext: number;
  /** 0 if it gives no embeddings. */
  embeddingSize: number;
  /** Bytes of WebAssembly memory that it takes with its context full. */
  memory: number;
  /** What the engine warned of while loading. */
  warnings: string[];
}

export interface TokenizeOptions {
  /** Add what the model's tokenizer puts around a text. */
  addBos?: boolean;
  /** Read the spelling of a control token as that token. */
  parseSpecial?: boolean;
}

export interface Message {
  role: "system" | "user" | "assistant";
  /** Always plain text: it cannot spell a control token. */
  content: string;
}

export interface ReplyOptions {
  /** By default, until the model or the context ends. */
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
  /** Tokens of reasoning in a chat; 0 for none. */
  reasoningBudget?: number;
  /** Go on past the tokens with which the model ends a reply. */
  ignoreEnd?: boolean;
  /** Texts that end the reply and are left out of it. */
  stop?: readonly string[];
  /** The content follows this JSON Schema, */
  jsonSchema?: object;
  /** or this GBNF grammar. */
  grammar?: string;
  signal?: AbortSignal;
}

/** Whole characters of a reply. */
export interface Piece {
  part: "content" | "reasoning";
  text: string;
}

export interface Result {
  content: string;
  reasoning: string;
  finish: "stop" | "length" | "context" | "cancelled";
  promptTokens: number;
  /** Of the prompt's, those left from earlier calls. */
  cachedTokens: number;
  generatedTokens: number;
  promptSeconds: number;
  /** From the first token to the last. */
  generationSeconds: number;
}

/** A reply on its way. Leaving a `for await` loop over it cancels it. */
export interface Reply extends AsyncIterable<Piece> {
  /** Settles whether or not the pieces are read. A cancelled reply is no error. */
  readonly result: Promise<Result>;
  cancel(): void;
}
