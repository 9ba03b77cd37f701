// DOM helpers of the demo page.

export function byId(id: string): HTMLElement {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

export const field = (id: string) => byId(id) as HTMLInputElement;

// The value of a number field, or undefined if it is empty.
export function numberIn(id: string): number | undefined {
  return field(id).value === "" ? undefined : field(id).valueAsNumber;
}

export const counted = (count: number, what: string) => `${count} ${what}${count === 1 ? "" : "s"}`;
