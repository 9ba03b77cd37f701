// The page's side of the worker protocol: it turns each call into a message, and each answer into a promise.

import { OnebitError, describe } from "./error.js";
import type { Calls, Failure, FromWorker } from "./protocol.js";

interface Waiting {
  resolve(value: unknown): void;
  reject(error: OnebitError): void;
  onUpdate?(value: unknown): void;
}

export interface Pending<Value> {
  done: Promise<Value>;
  cancel(): void;
}

const errorOf = ({ code, message }: Failure) => new OnebitError(code, message);

function startWorker(): Worker {
  try {
    return new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
  } catch (error) {
    throw new OnebitError("unsupported", `onebit's files must be served from the page's origin: ${describe(error)}`);
  }
}

export class Connection {
  readonly #worker = startWorker();
  readonly #waiting = new Map<number, Waiting>();
  #lastId = 0;
  #ended: OnebitError | null = null;

  constructor() {
    this.#worker.onmessage = (event: MessageEvent<FromWorker>) => this.#receive(event.data);
    this.#worker.onerror = (event) => {
      event.preventDefault();
      if (event.message) return this.end(new OnebitError("internal", `the engine has stopped: ${event.message}`));
      const why = "it or one of its imports is missing, or lacks the page's Cross-Origin-Embedder-Policy";
      this.end(new OnebitError("io", `cannot start ${new URL("./worker.js", import.meta.url)}: ${why}`));
    };
  }

  call<Kind extends keyof Calls>(
    kind: Kind,
    input: Calls[Kind]["input"],
    signal?: AbortSignal,
    onUpdate?: (update: Calls[Kind]["update"]) => void,
  ): Pending<Calls[Kind]["result"]> {
    const id = ++this.#lastId;
    const cancel = () => this.#worker.postMessage({ id, kind: "cancel" });
    const done = new Promise<Calls[Kind]["result"]>((resolve, reject) => {
      if (this.#ended) throw this.#ended;
      this.#worker.postMessage({ id, kind, input });
      this.#waiting.set(id, { resolve, reject, onUpdate });
    });
    if (signal?.aborted) cancel();
    signal?.addEventListener("abort", cancel);
    return { done: done.finally(() => signal?.removeEventListener("abort", cancel)), cancel };
  }

  cancelAll(): void {
    for (const id of this.#waiting.keys()) this.#worker.postMessage({ id, kind: "cancel" });
  }

  // Terminates the worker, the only way to free its memory. Pending and later calls fail with `error`.
  end(error: OnebitError): void {
    this.#ended ??= error;
    this.#worker.terminate();
    for (const waiting of this.#waiting.values()) waiting.reject(error);
    this.#waiting.clear();
  }

  #receive(message: FromWorker): void {
    if (message.kind === "crashed") return this.end(errorOf(message.failure));
    const waiting = this.#waiting.get(message.id);
    if (message.kind === "update") return waiting?.onUpdate?.(message.value);
    this.#waiting.delete(message.id);
    if (message.kind === "failed") return waiting?.reject(errorOf(message.failure));
    waiting?.resolve(message.value);
  }
}
