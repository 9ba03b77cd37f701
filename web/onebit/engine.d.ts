// The types of the module that emscripten builds from bindings.cpp.

import type { EngineOptions, Failure, Sampling } from "./protocol.js";
import type { Message, ModelInfo, Piece, Result } from "./types.js";

export type Outcome<Value> = { value: Value } | { failure: Failure };

// A file in emscripten's in-memory file system (MEMFS).
interface FileNode {
  contents: Uint8Array;
  usedBytes: number;
  stream_ops: { mmap(): { ptr: number; allocated: boolean } };
}

export interface Engine {
  FS: { mkdir(path: string): void; chdir(path: string): void; create(path: string): FileNode };

  /** Grows the heap by `bytes`, as sbrk does. Returns their address, or 0 if memory cannot grow. */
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
  /** Runs one engine step. The value is null until the reply has ended. */
  step(): Outcome<Result | null>;
  cancel(): void;
  embed(text: string): Outcome<Float32Array>;
}

export type CreateEngine = (settings: {
  wasmMemory: WebAssembly.Memory;
  /** The size of the thread pool. It starts up front, since no worker can start while the engine blocks. */
  helpers: number;
  instantiateWasm(
    imports: WebAssembly.Imports,
    receive: (instance: WebAssembly.Instance, code: WebAssembly.Module) => void,
  ): void;
  printErr(line: string): void;
}) => Promise<Engine>;
