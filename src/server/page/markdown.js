// The Markdown that models write, as DOM nodes. HTML in it stays text, and an image becomes a link. Any prefix of a
// document is a document, so an answer can be shown while it arrives.
//
// It departs from CommonMark where that loses what a model wrote: "42." is no empty list, 2**3**4 is not emphasis, and
// \( keeps its backslash. The marked library does lose those, and takes quadratic time on unclosed markers.

const MAX_DEPTH = 12; // deeper quotes, lists and emphasis stay text

// Spans are bounded, so that markers which never close cannot make the search quadratic.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[\\`*_~|#>!+.\-])/,
    /(?<!`)(?<ticks>`{1,8})(?!`)(?<code>[^]{1,2000}?)(?<!`)\k<ticks>(?!`)/,
    /!?\[(?<label>[^\[\]\n]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"\n]{0,200}")?\)/,
    /(?<url>\bhttps?:\/\/[^\s<>()`*"]{0,2000}[^\s<>()`*".,;:!?'\]])/,
    /\*\*\*(?<both>[^\s*][^*]{0,1000}?)(?<!\s)\*\*\*/,
    /(?<![A-Za-z0-9](?=\*\*\d))\*\*(?<strong>[^\s*][^]{0,1000}?)(?<![\s\\])\*\*(?!\*)/,
    /(?<![\w*])\*(?<em>[^\s*](?:[^*]|\*\*){0,1000}?)(?<![\s\\])\*(?![\w*])/,
    /(?<!\w)_(?<underscored>[^\s_][^_]{0,1000}?)(?<![\s\\])_(?!\w)/,
    /~~(?<del>[^\s~][^~]{0,1000}?)~~/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

function link(target, children) {
  return element("a", { href: target, title: target, target: "_blank", rel: "noopener noreferrer" }, children);
}

function span(match, depth) {
  const { escaped, code, label, target, url, both, strong, em, underscored, del } = match.groups;
  const wrap = (tag, text) => element(tag, {}, inline(text, depth + 1));
  if (escaped) return escaped;
  if (code) return element("code", {}, code);
  if (url) return link(url, url);
  if (target) {
    const safe = /^(https?:\/\/|mailto:)/i.test(target);
    return safe ? link(target, label.includes("://") ? label : inline(label || target, depth + 1)) : match[0];
  }
  if (both) return element("strong", {}, wrap("em", both));
  if (strong) return wrap("strong", strong);
  return del ? wrap("del", del) : wrap("em", em ?? underscored);
}

function inline(text, depth = 0) {
  if (depth > MAX_DEPTH) return [text];
  const nodes = [];
  let done = 0;
  for (const match of text.matchAll(INLINE)) {
    nodes.push(text.slice(done, match.index), span(match, depth));
    done = match.index + match[0].length;
  }
  return [...nodes, text.slice(done)].filter(Boolean);
}

const FENCE = /^( *)(`{3,}(?!.*`)|~{3,}) *(\S*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)])(?: +|$)/;

const indentOf = (line) => line.search(/[^ ]|$/);
const unindent = (line, maxColumns) => line.slice(Math.min(maxColumns, indentOf(line)));
const isBlank = (line) => line.trim() === "";

// Each block reader takes all lines and the index of its block's first line. It returns [node, index after the block].

function readCode(lines, start) {
  const [, indent, fence, language] = lines[start].match(FENCE);
  const closes = (line) => line.trim().startsWith(fence) && /^(`+|~+)$/.test(line.trim());
  let end = start + 1;
  while (end < lines.length && !closes(lines[end])) end++;
  const text = lines.slice(start + 1, end).map((line) => unindent(line, indent.length)).join("\n");
  const bar = element("div", {}, [element("span", {}, language), copyButton(() => text)]);
  return [element("div", { className: "code" }, [bar, element("pre", {}, element("code", {}, text))]), end + 1];
}

function readHeading(lines, start) {
  const [, marks, text] = lines[start].match(HEADING);
  return [element(`h${Math.min(marks.length + 2, 6)}`, { dir: "auto" }, inline(text)), start + 1]; // h1 and h2 are the page's
}

function readQuote(lines, start, depth) {
  let end = start;
  while (end < lines.length && QUOTE.test(lines[end])) end++;
  const inner = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return [element("blockquote", {}, blocks(inner, depth + 1)), end];
}

// Models indent carelessly, so any line two columns further in than a marker belongs to its item.
function readList(lines, start, depth) {
  const number = lines[start].match(ITEM)[2];
  const list = number ? element("ol", { start: Number(number) }) : element("ul");
  let at = start;
  while (at < lines.length && !RULE.test(lines[at])) {
    const marker = lines[at].match(ITEM);
    if (!marker || Boolean(marker[2]) !== Boolean(number)) break;
    const inner = [lines[at++].slice(marker[0].length)];
    while (at < lines.length && (isBlank(lines[at]) || indentOf(lines[at]) >= marker[1].length + 2)) {
      inner.push(unindent(lines[at++], marker[0].length));
    }
    list.append(element("li", {}, blocks(inner, depth + 1)));
  }
  return [list, at];
}

function cells(line) {
  const row = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return row.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

function startsTable(lines, at) {
  if (!lines[at].includes("|") || !lines[at + 1]?.includes("|")) return false;
  const rules = cells(lines[at + 1]);
  return rules.length === cells(lines[at]).length && rules.every((rule) => /^:?-+:?$/.test(rule));
}

// A row with more cells than the header keeps them all.
function readTable(lines, start) {
  const classes = cells(lines[start + 1]).map((rule) =>
    !rule.endsWith(":") ? "" : rule.startsWith(":") ? "align-center" : "align-right",
  );
  const row = (tag, line) =>
    element("tr", {}, cells(line).map((cell, i) => element(tag, { className: classes[i] ?? "" }, inline(cell))));
  const body = element("tbody");
  let end = start + 2;
  while (lines[end]?.includes("|")) body.append(row("td", lines[end++]));
  const table = element("table", {}, [element("thead", {}, row("th", lines[start])), body]);
  return [element("div", { className: "table" }, table), end];
}

function readParagraph(lines, start, depth) {
  let end = start + 1;
  while (end < lines.length && !isBlank(lines[end]) && readerFor(lines, end, depth) === readParagraph) end++;
  return [element("p", { dir: "auto" }, inline(lines.slice(start, end).join("\n").trimEnd())), end];
}

function readerFor(lines, at, depth) {
  const line = lines[at];
  if (FENCE.test(line)) return readCode;
  if (HEADING.test(line)) return readHeading;
  if (RULE.test(line)) return () => [element("hr"), at + 1];
  if (depth < MAX_DEPTH && QUOTE.test(line)) return readQuote;
  if (depth < MAX_DEPTH && startsItem(line)) return readList;
  return startsTable(lines, at) ? readTable : readParagraph;
}

// "42." alone is an answer, not an empty list.
function startsItem(line) {
  return ITEM.test(line) && !isBlank(line.replace(ITEM, ""));
}

function blocks(lines, depth) {
  const nodes = [];
  for (let at = 0; at < lines.length; ) {
    if (isBlank(lines[at])) {
      at++;
      continue;
    }
    const [node, end] = readerFor(lines, at, depth)(lines, at, depth);
    nodes.push(node);
    at = end;
  }
  return nodes;
}

// Blocks that have not changed keep their nodes, and with them the reader's selection and focus.
function renderMarkdown(container, text) {
  const nodes = blocks(text.split(/\r?\n/), 0);
  let kept = 0;
  while (nodes[kept]?.isEqualNode(container.children[kept] ?? null)) kept++;
  while (container.children.length > kept) container.lastChild.remove();
  for (const node of nodes.slice(kept)) container.append(node);
}
