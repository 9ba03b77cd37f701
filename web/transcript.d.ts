// The chat page's scripts that show a conversation, which CMakeLists.txt joins into a module.

export interface Shown {
  content: string;
  reasoning?: string;
  error?: string;
  figures?: string;
}

export function questionNode(message: Shown): HTMLElement;
export function answerNode(message: Shown, busy: boolean, onRegenerate: (() => void) | null): HTMLElement;
export function renderAnswer(message: Shown): void;
export function withAutoScroll(change: () => void, always?: boolean): void;
export function showNotice(topic: string, text: string, options?: { role?: "alert" | "status" }): void;
export function clearNotice(topic: string): void;
