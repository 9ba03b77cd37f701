// What emscripten makes of bindings.cpp.

import type { EngineOptions, Failure, Sampling } from "./protocol.js";
import type { Message, ModelInfo, Piece, Result } from "./types.js";

export type Outcome<Value> = { value: Value } | { failure: Failure };

// A file of emscripten's file system in memory.
interface FileNode {
  contents: Uint8Array;
  usedBytes: number;
  stream_ops: { mmap(): { ptr: number; allocated: boolean } };
}

export interface Engine {
  FS: { mkdir(path: string): void; chdir(path: string): void; create(path: string): FileNode };

  /** Takes bytes at the end of the heap for good, and gives their address, or 0 if memory cannot grow. */
  extendHeap(bytes: number): number;

  load(
    path: string,
    options: EngineOptions & { memoryBudget?: number },
  ): Outcome<Omit<ModelInfo, "name" | "threads" | "memory" | "warnings">>;
  tokenize(text: string, addBos: boolean, parseSpecial: boolean): Outcome<Int32Array>;
  detokenize(tokens: Int32Array): Outcome<string>;
  begin(
    input: string | Message[],
    sampling: Sampling,
    onPiece: (part: Piece["part"], text: string) => void,
  ): Outcome<null>;
  /** Null until the reply has ended. */
  step(): Outcome<Result | null>;
  cancel(): void;
  embed(text: string): Outcome<Float32Array>;
}

export type CreateEngine = (settings: {
  wasmMemory: WebAssembly.Memory;
  /** The workers to start, since none can start while the engine waits for it. */
  helpers: number;
  instantiateWasm(
    imports: WebAssembly.Imports,
    receive: (instance: WebAssembly.Instance, code: WebAssembly.Module) => void,
  ): void;
  printErr(line: string): void;
}) => Promise<Engine>;
