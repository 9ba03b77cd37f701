// The worker that holds one model. It returns to its event loop between steps, which is how a cancel reaches it
// without shared memory.

import type { CreateEngine, Engine, Outcome } from "./engine.js";
import { OnebitError, describe, formatBytes } from "./error.js";
import { ADDRESSABLE, HeapFile, createMemory, type Memory } from "./heap.js";
import type { Call, Calls, EngineOptions, FromWorker, ToWorker } from "./protocol.js";
import { readInto } from "./reading.js";
import type { ModelInfo, Piece, Progress, Result } from "./types.js";

const NOT_BEGUN: Result = {
  content: "",
  reasoning: "",
  finish: "cancelled",
  promptTokens: 0,
  cachedTokens: 0,
  generatedTokens: 0,
  promptSeconds: 0,
  generationSeconds: 0,
};

let engine: Engine; // set by the first call, which is a load
let queue: Promise<unknown> = Promise.resolve();
const wanted = new Set<number>(); // calls that are open and not cancelled
const warnings: string[] = [];
const channel = new MessageChannel();

function send(message: FromWorker): void {
  postMessage(message);
}

// Lets pending messages, such as a cancel, be handled. setTimeout would take milliseconds, or a second in a hidden tab.
function yieldToEventLoop(): Promise<unknown> {
  return new Promise((resolve) => {
    channel.port1.onmessage = resolve;
    channel.port2.postMessage(null);
  });
}

// Runs `work` after all earlier replies and embeddings, since the model serves one at a time.
function enqueue<Value>(work: () => Promise<Value>): Promise<Value> {
  const done = queue.then(yieldToEventLoop).then(work);
  queue = done.catch(() => {});
  return done;
}

function unwrap<Value>(outcome: Outcome<Value>): Value {
  if ("failure" in outcome) throw new OnebitError(outcome.failure.code, outcome.failure.message);
  return outcome.value;
}

// Streaming compilation lets the browser cache the machine code, but needs the content type application/wasm.
async function compile(url: string): Promise<WebAssembly.Module> {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`the server says ${response.status} for ${url}`);
  const typed = response.headers.get("Content-Type") === "application/wasm";
  return typed ? WebAssembly.compileStreaming(response) : WebAssembly.compile(await response.arrayBuffer());
}

async function start(heap: Memory, { threads, relaxed }: EngineOptions): Promise<void> {
  const printErr = (line: string) => {
    console.warn(`onebit: ${line}`);
    if (line.startsWith("warning: ")) warnings.push(line.slice("warning: ".length));
  };
  const stem = new URL(relaxed ? "./engine_relaxed" : "./engine", import.meta.url).href;
  try {
    const script: Promise<{ default: CreateEngine }> = import(`${stem}.js`);
    const [{ default: createEngine }, code] = await Promise.all([script, compile(`${stem}.wasm`)]);
    engine = await createEngine({
      wasmMemory: heap.memory,
      helpers: threads - 1,
      instantiateWasm: (imports, receive) => receive(new WebAssembly.Instance(code, imports), code),
      printErr,
    });
  } catch (error) {
    throw new OnebitError("io", `cannot start the engine: ${describe(error)}`);
  }
  engine.FS.mkdir("/models");
  engine.FS.chdir("/models");
}

async function load(
  { sources, options }: Calls["load"]["input"],
  report: (progress: Progress) => void,
): Promise<ModelInfo> {
  let name = sources[0]?.name ?? "";
  report({ stage: "starting", name, loaded: 0, total: null });
  const heap = createMemory();
  await start(heap, options);

  let loaded = 0;
  for (const source of sources) {
    const file = new HeapFile(engine, heap, source.name);
    const isModel = await readInto(file, source.data, report);
    file.finish();
    loaded += file.size;
    if (isModel) continue;
    name = source.name; // the engine opens this file, so that its error names the file's kind
    break;
  }

  report({ stage: "preparing", name, loaded, total: loaded });
  const memoryBudget = heap.limit < ADDRESSABLE ? heap.limit - engine.extendHeap(0) : undefined;
  const outcome = engine.load(name, { ...options, memoryBudget });
  if ("failure" in outcome && outcome.failure.code === "out_of_memory") {
    const file = `${name} takes ${formatBytes(loaded)} of the engine's ${formatBytes(heap.limit)}`;
    throw new OnebitError("out_of_memory", `${file}, and the rest of ${outcome.failure.message.replace(" (-c)", "")}`);
  }
  return { ...unwrap(outcome), name, threads: options.threads, memory: engine.extendHeap(0), warnings };
}

async function reply(
  id: number,
  { input, sampling }: Calls["reply"]["input"],
  emit: (piece: Piece) => void,
): Promise<Result> {
  if (!wanted.has(id)) return NOT_BEGUN;
  unwrap(engine.begin(input, sampling, (part, text) => emit({ part, text })));
  for (;;) {
    const result = unwrap(engine.step());
    if (result) return result;
    await yieldToEventLoop();
    if (!wanted.has(id)) engine.cancel();
  }
}

async function embed(id: number, texts: readonly string[]): Promise<Float32Array[]> {
  const vectors = [];
  for (const text of texts) {
    if (!wanted.has(id)) throw new OnebitError("cancelled", "the embedding was cancelled");
    vectors.push(unwrap(engine.embed(text)));
    await yieldToEventLoop();
  }
  return vectors;
}

function serve({ id, kind, input }: Call): unknown {
  const emit = (value: Progress | Piece) => send({ id, kind: "update", value });
  switch (kind) {
    case "load":
      return load(input, emit);
    case "tokenize":
      return unwrap(engine.tokenize(input.text, input.addBos ?? false, input.parseSpecial ?? false));
    case "detokenize":
      return unwrap(engine.detokenize(input));
    case "reply":
      return enqueue(() => reply(id, input, emit));
    case "embed":
      return enqueue(() => embed(id, input));
  }
}

onmessage = async ({ data }: MessageEvent<ToWorker>) => {
  const { id } = data;
  if (data.kind === "cancel") {
    wanted.delete(id);
    return;
  }
  wanted.add(id);
  try {
    send({ id, kind: "done", value: await serve(data) });
  } catch (error) {
    // Any error but an OnebitError may be a WebAssembly trap, after which the engine's memory cannot be trusted.
    send(
      error instanceof OnebitError
        ? { id, kind: "failed", failure: { code: error.code, message: error.message } }
        : { kind: "crashed", failure: { code: "internal", message: `the engine has stopped: ${describe(error)}` } },
    );
  }
  wanted.delete(id);
};
