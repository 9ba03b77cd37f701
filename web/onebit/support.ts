// Feature detection: the WebAssembly features of this browser, and whether this page may use threads.

export interface Support {
  /** Why no model can run here, or null. */
  problem: string | null;
  /** Whether the page is cross-origin isolated, which threads need. */
  isolated: boolean;
  /** The default number of threads. */
  threads: number;
  /** Whether the browser has relaxed SIMD, and with it the faster kernels. */
  relaxed: boolean;
}

// Whether the browser accepts a WebAssembly module whose one function has these instructions.
function accepts(...instructions: number[]): boolean {
  const start = [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0, /* type */ 1, 4, 1, 0x60, 0, 0, /* function */ 3, 2, 1, 0];
  const body = [/* locals */ 0, ...instructions, /* end */ 0x0b];
  return WebAssembly.validate(new Uint8Array([...start, /* code */ 10, body.length + 2, 1, body.length, ...body]));
}

const VECTOR = [/* i32.const */ 0x41, 0, /* i8x16.splat */ 0xfd, 0x0f];
const DROP = 0x1a;

function missingFeature(): string | null {
  if (typeof WebAssembly !== "object") return "WebAssembly";
  if (!accepts(...VECTOR, DROP)) return "WebAssembly SIMD";
  if (!accepts(/* try */ 0x06, 0x40, /* catch_all */ 0x19, /* end */ 0x0b)) return "WebAssembly exceptions";
  if (!accepts(/* atomic.fence */ 0xfe, 0x03, 0)) return "WebAssembly atomics";
  return typeof Worker === "function" ? null : "workers";
}

export function support(): Support {
  const missing = missingFeature();
  const isolated = globalThis.crossOriginIsolated === true;
  // The count includes SMT threads and slow cores, and each step waits for its slowest thread, so not all are used.
  const processors = navigator.hardwareConcurrency || 1;
  const threads = Math.max(Math.min(processors, 4), Math.min(Math.floor(processors / 2), 8));
  return {
    problem: missing && `this browser lacks ${missing}, which onebit needs; update it, or allow the feature`,
    isolated,
    threads: isolated ? threads : 1,
    relaxed: !missing && accepts(...VECTOR, ...VECTOR, /* i8x16.relaxed_swizzle */ 0xfd, 0x80, 0x02, DROP),
  };
}
