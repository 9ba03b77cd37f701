// Run-time type checks of the module's arguments, for plain JavaScript callers. The engine checks the sampling ranges.

import { OnebitError } from "./error.js";

type Check = readonly [wanted: string, holds: (value: unknown) => boolean];

const isText = (value: unknown) => typeof value === "string";
const isObject = (value: unknown): value is Record<string, unknown> => typeof value === "object" && value !== null;
const isList = (value: unknown, each: (item: unknown) => boolean) =>
  Array.isArray(value) && Array.from(value).every(each);

export function whole(min: number, max = 2 ** 31 - 1): Check {
  const holds = (value: unknown) => Number.isInteger(value) && Number(value) >= min && Number(value) <= max;
  return [`a whole number from ${min} to ${max}`, holds];
}

export const TEXT: Check = ["a string", isText];
export const TEXTS: Check = ["an array of strings", (value) => isList(value, isText)];
export const NUMBER: Check = ["a finite number", Number.isFinite];
export const FLAG: Check = ["true or false", (value) => typeof value === "boolean"];
export const OBJECT: Check = ["an object", isObject];
export const FUNCTION: Check = ["a function", (value) => typeof value === "function"];
export const SIGNAL: Check = ["an AbortSignal", (value) => value instanceof AbortSignal];
export const TOKENS: Check = [
  "an array of token ids",
  (value) => value instanceof Int32Array || isList(value, whole(0)[1]),
];
export const MESSAGES: Check = [
  "an array of {role, content}, both strings",
  (value) => isList(value, (item) => isObject(item) && isText(item.role) && isText(item.content)),
];

export function check(name: string, value: unknown, [wanted, holds]: Check): void {
  if (!holds(value)) throw new OnebitError("bad_input", `${name} must be ${wanted}`);
}

export function checkOptions<Options extends object>(options: Options, checks: Record<keyof Options, Check>): void {
  check("the options", options, OBJECT);
  for (const [name, value] of Object.entries(options)) {
    if (!Object.hasOwn(checks, name)) {
      throw new OnebitError("bad_input", `there is no option ${name}; there are ${Object.keys(checks).join(", ")}`);
    }
    if (value !== undefined) check(name, value, checks[name as keyof Options]);
  }
}
