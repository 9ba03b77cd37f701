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
  data: Blob | string; // an absolute URL
}

export type EngineOptions = Omit<LoadOptions, "onProgress" | "signal"> & { threads: number; relaxed: boolean };
export type Sampling = Omit<ReplyOptions, "jsonSchema" | "signal"> & { jsonSchema?: string };

export interface Calls {
  load: { takes: { sources: NamedSource[]; options: EngineOptions }; tells: Progress; gives: ModelInfo };
  tokenize: { takes: TokenizeOptions & { text: string }; tells: never; gives: Int32Array };
  detokenize: { takes: Int32Array; tells: never; gives: string };
  reply: { takes: { input: string | Message[]; sampling: Sampling }; tells: Piece; gives: Result };
  embed: { takes: readonly string[]; tells: never; gives: Float32Array[] };
}

export interface Failure {
  code: ErrorCode;
  message: string;
}

export type Call = { [Kind in keyof Calls]: { id: number; kind: Kind; input: Calls[Kind]["takes"] } }[keyof Calls];
export type ToWorker = Call | { id: number; kind: "cancel" };

export type FromWorker =
  | { id: number; kind: "news" | "done"; value: unknown }
  | { id: number; kind: "failed"; failure: Failure }
  | { kind: "crashed"; failure: Failure };
