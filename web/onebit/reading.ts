// Reads a model from the disk or the network into the engine's memory.

import { OnebitError, describe, formatBytes } from "./error.js";
import type { HeapFile } from "./heap.js";
import type { Progress } from "./types.js";

const MAGICS = ["GGUF", "1BP\0"];
const HEAD_BYTES = 1024; // enough for the engine to name the kind of a file that is no model
const PROGRESS_MILLISECONDS = 50;

interface Opened {
  stream: ReadableStream<Uint8Array>;
  total: number | null;
}

async function download(url: string): Promise<Opened> {
  const response = await fetch(url).catch((error: unknown) => {
    const why = "the server cannot be reached, or does not let this page read it (CORS)";
    throw new OnebitError("io", `cannot download ${url}: ${why}: ${describe(error)}`);
  });
  if (!response.ok) {
    const status = `${response.status} ${response.statusText}`.trim();
    const code = response.status === 404 ? "not_found" : "io";
    throw new OnebitError(code, `cannot download ${url}: the server says ${status}`);
  }
  const length = response.headers.has("Content-Encoding") ? 0 : Number(response.headers.get("Content-Length"));
  return { stream: response.body ?? new Blob().stream(), total: length > 0 ? length : null };
}

function isModel(file: HeapFile): boolean {
  return MAGICS.includes(String.fromCharCode(...file.bytes.subarray(0, 4)));
}

// Streams `data` into `file`. Returns false, having read only its start, if it is not a GGUF or 1BP file.
export async function readInto(
  file: HeapFile,
  data: Blob | string,
  report: (progress: Progress) => void,
): Promise<boolean> {
  const opened = typeof data === "string" ? await download(data) : { stream: data.stream(), total: data.size };
  const reader = opened.stream.getReader();
  let reported = 0;
  const reportProgress = () => {
    reported = file.size;
    // Another origin's server may compress a file without this page being told.
    const total = opened.total !== null && opened.total >= file.size ? opened.total : null;
    report({ stage: "reading", name: file.name, loaded: file.size, total });
  };
  const broken = (error: unknown) => {
    const part = formatBytes(file.size) + (opened.total === null ? "" : ` of ${formatBytes(opened.total)}`);
    const what = typeof data === "string" ? `the download of ${data}` : `reading ${file.name}`;
    throw new OnebitError("io", `${what} failed after ${part}: ${describe(error)}`);
  };

  reportProgress();
  const timer = setInterval(() => file.size > reported && reportProgress(), PROGRESS_MILLISECONDS);
  try {
    for (;;) {
      const { value: chunk } = await reader.read().catch(broken);
      if (chunk === undefined) break;
      file.append(chunk);
      if (file.size < HEAD_BYTES) continue;
      if (!isModel(file)) return false;
      file.expect(opened.total ?? 0);
    }
  } finally {
    clearInterval(timer);
  }
  reportProgress();
  return isModel(file);
}
