// Typesets maths with KaTeX, and colours code with highlight.js. Their output is the only HTML that
// the page parses, and DOMPurify reduces it to spans, MathML and plain SVG shapes.

// A longer formula is shown as its source.
const MAX_FORMULA_CHARACTERS = 4000;
// Longer code, or code with a longer line, is not coloured: some grammars take quadratic time.
const MAX_CODE_CHARACTERS = 30_000;
const MAX_CODE_LINE_CHARACTERS = 1000;

// Names that models give to code blocks, and that highlight.js 9 knows by another.
const LANGUAGE_ALIASES = new Map([
  ["tsx", "typescript"],
  ["jsonc", "json"],
  ["latex", "tex"],
  ["cuda", "cpp"],
  ["python3", "python"],
  ["pwsh", "powershell"],
  ["batch", "dos"],
  ["vue", "xml"],
]);

DOMPurify.setConfig({
  RETURN_DOM_FRAGMENT: true,
  USE_PROFILES: { mathMl: true },
  ADD_TAGS: ["span", "svg", "path", "line", "semantics", "annotation"],
  ADD_ATTR: "class viewBox preserveAspectRatio d x1 y1 x2 y2 stroke-width".split(" "),
  FORBID_ATTR: ["href", "id"],
});

/**
 * Returns the typeset formula, or null if KaTeX cannot read it.
 * @param {string} source LaTeX, without its delimiters
 * @param {boolean} display whether it stands on a line of its own
 */
function typesetMaths(source, display) {
  if (source.length > MAX_FORMULA_CHARACTERS) return null;
  // Models write "50%" for a percentage. As a TeX comment it would hide the rest of the line.
  const latex = source.replace(/\\[^]|%/g, (match) => (match === "%" ? "\\%" : match));
  let html;
  try {
    const options = { displayMode: display, strict: false, trust: false, maxSize: 20 };
    html = katex.renderToString(latex, options);
  } catch {
    return null;
  }
  // The content policy forbids style attributes, but lets a script set an element's style. KaTeX
  // escapes the quotation marks in text, so this pattern matches only attributes.
  const nodes = DOMPurify.sanitize(html.replace(/ style=(?=["'])/g, " data-style="));
  const styled = /** @type {NodeListOf<HTMLElement>} */ (nodes.querySelectorAll("[data-style]"));
  for (const node of styled) {
    node.style.cssText = node.getAttribute("data-style") ?? "";
    node.removeAttribute("data-style");
  }
  return nodes;
}

/**
 * Returns the code in coloured spans, or as it is if the language is unknown.
 * @param {string} code
 * @param {string} name of the language
 * @returns {Child}
 */
function colourCode(code, name) {
  const language = LANGUAGE_ALIASES.get(name) ?? name;
  if (code.length > MAX_CODE_CHARACTERS || !hljs.getLanguage(language)) return code;
  if (code.split("\n").some((line) => line.length > MAX_CODE_LINE_CHARACTERS)) return code;
  return DOMPurify.sanitize(hljs.highlight(language, code, true).value);
}
