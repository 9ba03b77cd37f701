// Renders Markdown's tokens as DOM nodes. marked's own HTML is never used, so HTML in an answer
// stays text, and an image becomes a link.

/** @type {Record<string, string>} */
const HTML_ESCAPES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#39;": "'" };

/** @param {string} text that marked has escaped */
const unescapeHtml = (text) =>
  unhide(text.replace(/&#?\w+;/g, (entity) => HTML_ESCAPES[entity] ?? entity));

/**
 * A formula that cannot be typeset is shown as it was written.
 * @param {{raw: string, text: string, display: boolean}} token
 * @returns {Child}
 */
function mathsNode({ raw, text, display }) {
  const source = unhide(raw.trim());
  const typeset = typesetMaths(unhide(text), display);
  if (!typeset) return source;
  const className = display ? "maths display" : "maths";
  return element("span", { className, dir: "ltr", title: source }, typeset);
}

/**
 * @param {marked.Token} token
 * @returns {Child}
 */
function inlineNode(token) {
  switch (token.type) {
    case "strong":
    case "em":
    case "del":
      return element(token.type, {}, token.tokens.map(inlineNode));
    case "codespan":
      return element("code", {}, unescapeHtml(token.text));
    case "escape":
      return token.raw.slice(1);
    case "br":
      return "\n";
    case "maths":
      return mathsNode(token);
    case "link":
    case "image":
      return linkNode(token);
    default:
      return unhide(token.raw);
  }
}

/**
 * A link of any scheme but http, https and mailto stays text.
 * @param {marked.Link} token
 * @returns {Child}
 */
function linkNode({ raw, href, title, text, tokens }) {
  const isLabelled = raw.startsWith("[") || raw.startsWith("![");
  const target = unhide(isLabelled ? href : raw.replace(/^<(.*)>$/, "$1"));
  if (!/^(https?:\/\/|mailto:)/i.test(target)) return unhide(raw);
  /** @type {Child | Child[]} */
  let label = target;
  if (/^\[\d+\]$/.test(raw)) label = raw; // a citation keeps its brackets
  else if (isLabelled && text) label = tokens?.map(inlineNode) ?? unescapeHtml(text);
  const tooltip = title ? `${target}\n${unescapeHtml(title)}` : target;
  const properties = { href: target, title: tooltip, target: "_blank", rel: "noopener noreferrer" };
  return element("a", properties, label);
}

/** @param {marked.Code} token */
function codeNode({ text, lang = "" }) {
  const code = unhide(text);
  const language = lang.split(/[\s,:{]/)[0].toLowerCase();
  const formula = language === "math" && mathsNode({ raw: text, text, display: true });
  if (formula instanceof Node) return element("p", {}, formula);
  const header = element("div", {}, [element("span", {}, unhide(lang)), copyButton(() => code)]);
  const body = element("pre", {}, element("code", {}, colourCode(code, language)));
  return element("div", { className: "code" }, [header, body]);
}

/** @param {marked.List} token */
function listNode({ ordered, start, items }) {
  const nodes = items.map(({ task, checked, tokens }) => {
    const item = element("li", {}, blockNodes(tokens));
    if (!task) return item;
    const box = element("input", { type: "checkbox", defaultChecked: checked, disabled: true });
    item.className = "task";
    (item.firstElementChild ?? item).prepend(box);
    return item;
  });
  return ordered ? element("ol", { start }, nodes) : element("ul", {}, nodes);
}

/**
 * marked drops the cells of a row that is wider than the header, so such a table stays text.
 * @param {marked.Table} token
 */
function tableNode({ raw, header, align, rows }) {
  if (raw.split("\n").some((row) => cellCount(row) > header.length)) {
    return element("p", { dir: "auto" }, unhide(raw.trimEnd()));
  }
  // Markdown has no other way to break a line in a cell, so models write <br>.
  const withBreaks = (/** @type {Child} */ child) =>
    typeof child === "string" ? child.replace(/ *<br ?\/?> */gi, "\n") : child;
  /** @type {(tag: "th" | "td", cells: {tokens: marked.Token[]}[]) => HTMLElement} */
  const rowNode = (tag, cells) => {
    const nodes = cells.map(({ tokens }, column) => {
      const className = `align-${align[column] ?? "start"}`;
      return element(tag, { className }, tokens.map(inlineNode).map(withBreaks));
    });
    return element("tr", {}, nodes);
  };
  const head = element("thead", {}, rowNode("th", header));
  const body = element("tbody", {}, rows.map((cells) => rowNode("td", cells)));
  return element("div", { className: "table" }, element("table", {}, [head, body]));
}

/**
 * @param {marked.Token} token
 * @returns {HTMLElement}
 */
function blockNode(token) {
  switch (token.type) {
    case "code":
      return codeNode(token);
    case "list":
      return listNode(token);
    case "table":
      return tableNode(token);
    case "blockquote":
      return element("blockquote", {}, blockNodes(token.tokens));
    case "hr":
      return element("hr");
    case "heading": {
      const tags = /** @type {const} */ (["h3", "h4", "h5"]); // the page itself uses h1 and h2
      return element(tags[token.depth - 1] ?? "h6", { dir: "auto" }, token.tokens.map(inlineNode));
    }
    default: {
      const spans = ("tokens" in token && token.tokens) || [token];
      return element("p", { dir: "auto" }, spans.map(inlineNode));
    }
  }
}

/** @param {marked.Token[]} tokens */
const blockNodes = (tokens) => tokens.filter(({ type }) => type !== "space").map(blockNode);

/** @type {WeakMap<Element, string>} */
const blockSources = new WeakMap(); // for each top-level node, what it was rendered from

/**
 * Makes `container` show `text`. Leading blocks that have not changed keep their nodes, and with
 * them the reader's selection and focus, and are not typeset again.
 * @param {Element} container
 * @param {string} text
 */
function renderMarkdown(container, text) {
  const { blocks, definitions } = lexMarkdown(text);
  // A new definition can turn text of any earlier block into a link.
  const sources = blocks.map(({ type, raw }) => `${definitions} ${type} ${raw.trimEnd()}`);
  let kept = 0;
  while (kept < blocks.length && blockSources.get(container.children[kept]) === sources[kept]) {
    kept++;
  }
  while (container.children.length > kept) container.lastChild?.remove();
  for (let index = kept; index < blocks.length; index++) {
    blockSources.set(container.appendChild(blockNode(blocks[index])), sources[index]);
  }
}
