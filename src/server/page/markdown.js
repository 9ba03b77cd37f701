// Renders a model's Markdown as DOM nodes. The marked library parses it, and only its tokens are
// used, never its HTML. So HTML in an answer stays text, and an image becomes a link. Any prefix
// of an answer can be rendered while the rest is streaming.

// Quotes, lists and emphasis that are nested deeper than this stay text, which bounds recursion.
const MAX_DEPTH = 12;
// A longer paragraph stays plain text, because marked takes quadratic time on unclosed markers.
const MAX_PARAGRAPH_CHARACTERS = 8000;
// marked turns leading tabs into spaces, even in code. This noncharacter stands in for them.
const TAB_PLACEHOLDER = "\uffff";

const HTML_ESCAPES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#39;": "'" };

const unescapeHtml = (text) => text.replace(/&#?\w+;/g, (entity) => HTML_ESCAPES[entity]);
const withTabs = (text) => text.replaceAll(TAB_PLACEHOLDER, "\t");

// Leaves out the parts of Markdown that would hide or change what a model wrote. A method that
// returns nothing makes the lexer go on to its next rule, and in the end to plain text.
class AnswerTokenizer extends marked.Tokenizer {
  html() {}
  tag() {}
  def() {} // a reference such as "[1]: https://..." would vanish
  code() {} // models indent prose; only fenced code is code
  lheading() {} // "---" under a line is a rule

  // "42." alone is an answer, not an empty list.
  list(source) {
    if (!/^ *\S+ *(\n|$)/.test(source)) return super.list(source);
  }

  // LaTeX's \( and \[ keep their backslashes.
  escape(source) {
    if (/^\\[\\`*_~|#>!+.-]/.test(source)) return super.escape(source);
  }

  // 2**3**4 and a*b*c are arithmetic.
  emStrong(source, masked, previous) {
    const operator = /\w/.test(previous) && source.match(/^(\*(?=\w)|\*\*(?=\d))/);
    return operator ? { type: "text", raw: operator[0] } : super.emStrong(source, masked, previous);
  }

  // One tilde means "about", as in "~5 to ~10".
  del(source) {
    if (source.startsWith("~~")) return super.del(source);
  }
}

function asPlainText(source, tokens) {
  tokens.push({ type: "text", raw: source });
  return tokens;
}

// A lexer that keeps to MAX_DEPTH and MAX_PARAGRAPH_CHARACTERS.
class BoundedLexer extends marked.Lexer {
  #depth = 0;

  blockTokens(source, tokens = []) {
    if (this.#depth === MAX_DEPTH) return asPlainText(source, tokens);
    return this.#oneLevelDeeper(() => super.blockTokens(source, tokens));
  }

  inlineTokens(source, tokens = []) {
    const isTooLong = source.length > MAX_PARAGRAPH_CHARACTERS;
    if (this.#depth === MAX_DEPTH || isTooLong) return asPlainText(source, tokens);
    return this.#oneLevelDeeper(() => super.inlineTokens(source, tokens));
  }

  #oneLevelDeeper(lex) {
    this.#depth++;
    const tokens = lex();
    this.#depth--;
    return tokens;
  }
}

function inlineNode(token) {
  switch (token.type) {
    case "strong":
    case "em":
    case "del":
      return element(token.type, {}, token.tokens.map(inlineNode));
    case "codespan":
      return element("code", {}, withTabs(unescapeHtml(token.text)));
    case "escape":
      return token.raw.slice(1);
    case "link":
    case "image":
      return linkNode(token);
    default: // `raw` is the source; `text` has been escaped for HTML
      return withTabs(token.raw);
  }
}

// A link of any scheme but http, https and mailto stays text.
function linkNode({ raw, href, tokens }) {
  const isLabelled = raw.startsWith("[") || raw.startsWith("![");
  const target = isLabelled ? href : raw.replace(/^<(.*)>$/, "$1");
  if (!/^(https?:\/\/|mailto:)/i.test(target)) return raw;
  const altText = raw.slice("![".length, raw.indexOf("]("));
  const label = isLabelled ? (tokens?.map(inlineNode) ?? altText) : target;
  const properties = { href: target, title: target, target: "_blank", rel: "noopener noreferrer" };
  return element("a", properties, label.length > 0 ? label : target);
}

function codeNode({ text, lang }) {
  const code = withTabs(text);
  const header = element("div", {}, [element("span", {}, lang ?? ""), copyButton(() => code)]);
  const body = element("pre", {}, element("code", {}, code));
  return element("div", { className: "code" }, [header, body]);
}

function listNode({ ordered, start, items }) {
  const nodes = items.map(({ task, checked, tokens }) => {
    const children = blockNodes(tokens);
    if (task) children[0]?.prepend(checked ? "[x] " : "[ ] ");
    return element("li", {}, children);
  });
  return ordered ? element("ol", { start }, nodes) : element("ul", {}, nodes);
}

// marked drops the cells of a row that is wider than the header, so such a table stays text.
function tableNode({ raw, header, align, rows }) {
  const cellCount = (line) => line.trim().split(/(?<!^|\\)\|(?!$)/).length;
  if (raw.split("\n").some((line) => cellCount(line) > header.length)) {
    return element("p", { dir: "auto" }, withTabs(raw.trimEnd()));
  }
  const cellNode = (tag, cell, column) =>
    element(tag, { className: `align-${align[column] ?? "start"}` }, cell.tokens.map(inlineNode));
  const rowNode = (tag, cells) => element("tr", {}, cells.map((cell, i) => cellNode(tag, cell, i)));
  const head = element("thead", {}, rowNode("th", header));
  const body = element("tbody", {}, rows.map((cells) => rowNode("td", cells)));
  return element("div", { className: "table" }, element("table", {}, [head, body]));
}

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
    default: {
      // The page itself uses h1 and h2.
      const tag = token.type === "heading" ? `h${Math.min(token.depth + 2, 6)}` : "p";
      return element(tag, { dir: "auto" }, (token.tokens ?? [token]).map(inlineNode));
    }
  }
}

const blockNodes = (tokens) => tokens.filter(({ type }) => type !== "space").map(blockNode);

// Makes `container` show `text`. Leading blocks that have not changed keep their nodes, and with
// them the reader's selection and focus.
function renderMarkdown(container, text) {
  const lexer = new BoundedLexer({ gfm: true, tokenizer: new AnswerTokenizer() });
  const source = text.replace(/^[ >]*\t+/gm, (indent) => indent.replaceAll("\t", TAB_PLACEHOLDER));
  // marked only recognises an unclosed code fence if the text ends in a newline.
  const nodes = blockNodes(lexer.lex(source.endsWith("\n") ? source : `${source}\n`));
  let kept = 0;
  while (nodes[kept]?.isEqualNode(container.children[kept] ?? null)) kept++;
  while (container.children.length > kept) container.lastChild.remove();
  for (const node of nodes.slice(kept)) container.append(node);
}
