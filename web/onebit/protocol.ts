// The messages between a page and its worker.

import type { ErrorCode } from "./error.js";
import type {
  LoadOptions,
  Message,
  ModelInfo,
  Piece,
  Progress,
  ReplyOptions,
  Result,
  TokenizeOptions,
} from "./types.js";

export interface NamedSource {
  name: string;
  data: Blob | string; // a string is an absolute URL
}

export type EngineOptions = Omit<LoadOptions, "onProgress" | "signal"> & { threads: number; relaxed: boolean };
export type Sampling = Omit<ReplyOptions, "jsonSchema" | "signal"> & { jsonSchema?: string };

// For each call: its input, the updates that it sends while it runs, and its result.
export interface Calls {
  load: { input: { sources: NamedSource[]; options: EngineOptions }; update: Progress; result: ModelInfo };
  tokenize: { input: TokenizeOptions & { text: string }; update: never; result: Int32Array };
  detokenize: { input: Int32Array; update: never; result: string };
  reply: { input: { input: string | Message[]; sampling: Sampling }; update: Piece; result: Result };
  embed: { input: readonly string[]; update: never; result: Float32Array[] };
}

export interface Failure {
  code: ErrorCode;
  message: string;
}

export type Call = { [Kind in keyof Calls]: { id: number; kind: Kind; input: Calls[Kind]["input"] } }[keyof Calls];
export type ToWorker = Call | { id: number; kind: "cancel" };

export type FromWorker =
  | { id: number; kind: "update" | "done"; value: unknown }
  | { id: number; kind: "failed"; failure: Failure }
  | { kind: "crashed"; failure: Failure };
