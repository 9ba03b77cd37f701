// The module's error type, and helpers for its messages.

export type ErrorCode =
  | "bad_input"
  | "unsupported"
  | "not_found"
  | "out_of_memory"
  | "io"
  | "device"
  | "cancelled"
  | "closed"
  | "internal";

/** Every failure of this module. Its message names the cause, and can be shown to the user as it is. */
export class OnebitError extends Error {
  override readonly name = "OnebitError";

  constructor(readonly code: ErrorCode, message: string) {
    super(message);
  }
}

export function describe(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Formats a size, as in "1.2 GiB" or "640 MiB". */
export function formatBytes(bytes: number): string {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const unit = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const value = bytes / 1024 ** unit;
  return `${value.toFixed(unit > 0 && value < 100 ? 1 : 0)} ${units[unit]}`;
}
