// The engine's WebAssembly memory, and model files that are streamed straight into it.

import type { Engine } from "./engine.js";
import { OnebitError, formatBytes } from "./error.js";

const PAGE = 2 ** 16;
const INITIAL_PAGES = 256; // INITIAL_MEMORY in CMakeLists.txt
const MIN_SPARE = 2 ** 26; // bytes kept free of files, for the tokenizer, a small KV cache and scratch
const STRIDE = 2 ** 22;
const ALIGNMENT = 64;

export const ADDRESSABLE = 2 ** 32;

export interface Memory {
  memory: WebAssembly.Memory;
  limit: number; // bytes
}

// Creates the largest shared memory that the browser allows. Its whole maximum is reserved at once, which a phone may
// refuse. A page without cross-origin isolation may create one too, though not pass it to another thread.
export function createMemory(): Memory {
  for (let limit = ADDRESSABLE; limit >= ADDRESSABLE / 16; limit /= 2) {
    try {
      return { memory: new WebAssembly.Memory({ initial: INITIAL_PAGES, maximum: limit / PAGE, shared: true }), limit };
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
    }
  }
  throw new OnebitError("out_of_memory", "the browser has no memory to spare for the engine");
}

// A file that grows at the end of the heap, so that it needs no size beforehand and is never copied. Nothing else may
// allocate until it is finished.
export class HeapFile {
  readonly #start: number;
  #reserved: number; // the end address of the space reserved so far
  size = 0;

  constructor(private readonly engine: Engine, private readonly heap: Memory, readonly name: string) {
    const address = this.#extend();
    this.#start = Math.ceil(address / ALIGNMENT) * ALIGNMENT;
    this.#reserved = address + STRIDE;
  }

  get bytes(): Uint8Array {
    return new Uint8Array(this.heap.memory.buffer, this.#start, this.size);
  }

  // Throws unless a file of this size would fit.
  expect(size: number): void {
    const room = Math.max(0, this.heap.limit - MIN_SPARE - this.#start);
    if (size <= room) return;
    const why = this.heap.limit === ADDRESSABLE ? "WebAssembly addresses" : "this browser gives the engine";
    throw new OnebitError(
      "out_of_memory",
      `${this.name} is too large for a browser: it takes ${formatBytes(size)}, but ${why} ` +
        `${formatBytes(this.heap.limit)}, which leaves ${formatBytes(room)} for it; try a smaller model`,
    );
  }

  append(chunk: Uint8Array): void {
    this.expect(this.size + chunk.length);
    for (; this.#reserved < this.#start + this.size + chunk.length; this.#reserved += STRIDE) {
      if (this.#extend() !== this.#reserved) throw new Error("the heap grew while a file was being read");
    }
    new Uint8Array(this.heap.memory.buffer, this.#start + this.size, chunk.length).set(chunk);
    this.size += chunk.length;
  }

  // Adds the file to emscripten's file system, such that mmap returns these bytes without a copy.
  finish(): void {
    const node = this.engine.FS.create(this.name);
    node.contents = this.bytes;
    node.usedBytes = this.size;
    node.stream_ops = { ...node.stream_ops, mmap: () => ({ ptr: this.#start, allocated: false }) };
  }

  #extend(): number {
    const address = this.engine.extendHeap(STRIDE);
    if (address !== 0) return address;
    const read = formatBytes(this.size);
    throw new OnebitError("out_of_memory", `the browser ran out of memory after ${read} of ${this.name}`);
  }
}
