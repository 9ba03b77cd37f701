// Helpers that make DOM nodes. A string given as a child becomes a text node, never HTML.

/** @typedef {Node | string} Child */

/**
 * Returns the page's element with this id. Throws if there is none of that class.
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [type]
 */
function byId(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof (type ?? HTMLElement))) throw new Error(`the page has no #${id}`);
  return /** @type {T} */ (found);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child | Child[]} children
 */
function element(tag, properties = {}, children = []) {
  const node = document.createElement(tag);
  Object.assign(node, properties);
  for (const child of [children].flat()) node.append(child);
  return node;
}

/**
 * Gives `node` the name that screen readers use.
 * @template {Element} T
 * @param {string} label
 * @param {T} node
 */
function labelled(label, node) {
  node.setAttribute("aria-label", label);
  return node;
}

/** @type {(count: number, unit: string) => string} */
const counted = (count, unit) => `${count.toLocaleString("en")} ${unit}${count === 1 ? "" : "s"}`;

/** @param {unknown} error */
const errorText = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} name of one of the page's SVG symbols, without its "i-" */
function icon(name) {
  const namespace = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(namespace, "svg");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(namespace, "use")).setAttribute("href", `#i-${name}`);
  return svg;
}

/** @type {(label: string, onclick: () => unknown) => HTMLButtonElement} */
const textButton = (label, onclick) =>
  element("button", { type: "button", className: "small", onclick }, label);

/** @type {(name: string, label: string, onclick: () => unknown) => HTMLButtonElement} */
const iconButton = (name, label, onclick) =>
  labelled(label, element("button", { type: "button", className: "icon", onclick }, icon(name)));

/**
 * Shows a notice above the messages, in place of an earlier one on the same topic.
 * @param {string} topic
 * @param {string} text
 * @param {{role?: "alert" | "status", actions?: Record<string, () => unknown>}} options
 */
function showNotice(topic, text, { role = "alert", actions = {} } = {}) {
  clearNotice(topic);
  const notice = element("div", { id: `notice-${topic}`, className: "notice" }, [
    element("span", {}, text),
    ...Object.entries(actions).map(([label, action]) => textButton(label, action)),
    iconButton("close", "Dismiss", () => clearNotice(topic)),
  ]);
  notice.setAttribute("role", role);
  byId("notices").append(notice);
}

/** @param {string} topic */
const findNotice = (topic) => document.getElementById(`notice-${topic}`);

/** @param {string} topic */
function clearNotice(topic) {
  findNotice(topic)?.remove();
}

/**
 * Makes a Copy button. Pages served over plain HTTP from another machine have no
 * navigator.clipboard, so they use execCommand.
 * @param {() => string} getText
 */
function copyButton(getText) {
  const button = textButton("Copy", () => {
    const fill = (/** @type {ClipboardEvent} */ event) => {
      event.clipboardData?.setData("text/plain", getText());
      event.preventDefault();
    };
    const done = (/** @type {boolean} */ ok) => {
      button.textContent = ok ? "Copied" : "Could not copy";
      setTimeout(() => (button.textContent = "Copy"), 1500);
    };
    if (navigator.clipboard) {
      navigator.clipboard.writeText(getText()).then(() => done(true), () => done(false));
      return;
    }
    document.addEventListener("copy", fill);
    done(document.execCommand("copy"));
    document.removeEventListener("copy", fill);
  });
  return button;
}
