// Parses a model's Markdown into marked's tokens: GitHub's dialect, with LaTeX maths, and without
// the rules that would hide or change what the model wrote.

// Quotes, lists and emphasis that are nested deeper than this stay text, which bounds recursion.
const MAX_DEPTH = 12;
// A longer paragraph stays plain text, because marked takes quadratic time on unclosed markers.
const MAX_PARAGRAPH_CHARACTERS = 8000;
// Noncharacters that stand in for a tab in fenced code, which marked would turn into spaces, and
// for a "|" that must not end a table's cell.
const HIDDEN_TAB = "\uffff";
const HIDDEN_PIPE = "\ufffe";

/** @param {string} text from a token */
const unhide = (text) => text.replaceAll(HIDDEN_TAB, "\t").replaceAll(HIDDEN_PIPE, "|");

/** @param {RegExp[]} patterns */
const anyOf = (...patterns) => patterns.map(({ source }) => source).join("|");

// The forms of maths within a line. The first group of each is the LaTeX.
const INLINE_FORMS = anyOf(
  /\$\$([^$`]+)\$\$/,
  /\\\(((?:(?!\\[()])[^`])+)\\\)/,
  // "\[1\]" is Markdown for "[1]", so these need an operator.
  /\\\[(?=[^\]]*(?:[=^_+<>]|\\[a-z]))((?:(?!\\[[\]])[^`])+)\\\]/,
  // Prices and shell variables have no closing "$" that follows a non-space and ends a word.
  /(?<![a-z\d])\$(?!\s)((?:\\.|[^\\$`\n])+)(?<!\s)\$(?![\w({])/,
  // With spaces inside the dollars, it must be one letter, or have a sign of LaTeX.
  /(?<!\d ?)\$ ([a-z]|(?=[^$\n]*[\\^_=])[^$`\n]+) \$(?!\w)/,
);
const INLINE_MATHS = new RegExp(INLINE_FORMS, "iy");
const MATHS_OR_CODE = new RegExp(`${/`[^`\n]+`/.source}|${INLINE_FORMS}`, "gi");
// The forms that take whole lines, which may look like lists, headings or rules.
const BLOCK_FORMS = anyOf(
  /\$\$((?:(?!\$\$)[^`])+)\$\$/,
  /\\\[((?:(?!\\[[\]])[^`])+)\\\]/,
  /(\\begin\{(?<name>[a-z]+\*?)\}[^`]*?\\end\{\k<name>\})/,
);
const BLOCK_MATHS = new RegExp(`^ *(?:${BLOCK_FORMS}) *(?:\n|$)`);

/** @type {marked.Rule} */
function readBlockMaths(source) {
  const match = BLOCK_MATHS.exec(source.slice(0, MAX_PARAGRAPH_CHARACTERS));
  if (!match) return;
  return { type: "maths", raw: match[0], text: match[1] ?? match[2] ?? match[3], display: true };
}

/** @type {marked.Start} */
function findBlockMaths(source) {
  const head = source.slice(0, MAX_PARAGRAPH_CHARACTERS);
  const match = /\n\n|\n *(\$\$|\\\[|\\begin\{)/.exec(head);
  return match?.[1] ? match.index : -1;
}

/** @type {marked.Rule} */
function readInlineMaths(source, tokens) {
  if (!/^(\$|\\[([])/.test(source)) return;
  const before = tokens.at(-1)?.raw.slice(-2) ?? "";
  INLINE_MATHS.lastIndex = before.length;
  const match = INLINE_MATHS.exec(before + source);
  if (!match) return;
  const [raw, ...forms] = match;
  return { type: "maths", raw, text: forms.join(""), display: /^(\$\$|\\\[)/.test(raw) };
}

/**
 * Reads a link's definition, such as "[1]: https://...". marked would drop the line; this keeps it.
 * @type {marked.Rule}
 */
function readDefinition(source) {
  const { lexer } = this;
  const definition = marked.Tokenizer.prototype.def.call(lexer.tokenizer, source);
  if (!definition || !/^https?:\/\//i.test(definition.href)) return;
  lexer.tokens.links[definition.tag] ??= definition;
  return { type: "paragraph", raw: definition.raw, tokens: lexer.inline(definition.raw.trim()) };
}

/** @param {string} row of a table */
const cellCount = (row) => row.trim().split(/(?<!^|\\)\|(?!$)/).length;

// A method that returns nothing makes the lexer go on to its next rule, and in the end to text.
class AnswerTokenizer extends marked.Tokenizer {
  depth = 0; // how many blocks and spans the lexer is inside
  #paragraph = ""; // the last one that emStrong() saw
  #withoutMaths = ""; // that paragraph, with its maths masked

  html() {}
  tag() {}
  def() {
    return undefined;
  }

  /**
   * Models indent prose in lists freely, so indentation makes code only at the top level.
   * @param {string} source
   */
  code(source) {
    const followsList = this.lexer.tokens.slice(-2).some(({ type }) => type === "list");
    if (this.depth === 1 && !followsList) return super.code(source);
  }

  /**
   * "===" under a line makes a heading, but "---" is a rule.
   * @param {string} source
   */
  lheading(source) {
    if (/^.+\n *={3,} *\n/.test(source)) return super.lheading(source);
  }

  /**
   * "42." alone is an answer, not an empty list.
   * @param {string} source
   */
  list(source) {
    if (!/^ *\S+ *(\n|$)/.test(source)) return super.list(source);
  }

  /**
   * In a row that would be too wide, a "|" in maths or code does not end a cell.
   * @param {string} source
   */
  table(source) {
    const rows = this.rules.block.table.exec(source)?.[0].split("\n");
    if (!rows) return;
    const hidePipes = (/** @type {string} */ row) =>
      row.replace(MATHS_OR_CODE, (span) => span.replace(/(?<!\\)\|/g, HIDDEN_PIPE));
    const columns = cellCount(rows[1]);
    const narrowed = rows.map((row) => (cellCount(row) > columns ? hidePipes(row) : row));
    return super.table(narrowed.join("\n"));
  }

  /**
   * LaTeX's brackets keep their backslashes where they are not typeset.
   * @param {string} source
   */
  escape(source) {
    if (!/^\\[()[\]{},;]/.test(source)) return super.escape(source);
  }

  /**
   * 2**3**4 and a*b*c are arithmetic, and a "*" or "_" in maths closes nothing.
   * @param {string} source
   * @param {string} masked the paragraph, in which marked looks for the closing marker
   * @param {string} previous character
   * @returns {marked.Token | undefined}
   */
  emStrong(source, masked, previous) {
    if (!/^[*_]/.test(source)) return;
    const operator = /\w/.test(previous) && source.match(/^(\*(?=\w)|\*\*(?=\d))/);
    if (operator) return { type: "text", raw: operator[0] };
    if (masked !== this.#paragraph) {
      this.#paragraph = masked;
      this.#withoutMaths = masked.replace(MATHS_OR_CODE, (span) => "a".repeat(span.length));
    }
    return super.emStrong(source, this.#withoutMaths, previous);
  }

  /**
   * One tilde means "about", as in "~5 to ~10".
   * @param {string} source
   */
  del(source) {
    if (source.startsWith("~~")) return super.del(source);
  }
}

// A lexer that keeps to MAX_DEPTH and MAX_PARAGRAPH_CHARACTERS.
class AnswerLexer extends marked.Lexer {
  #tokenizer;

  constructor() {
    const tokenizer = new AnswerTokenizer();
    super({
      gfm: true,
      tokenizer,
      extensions: {
        block: [readBlockMaths, readDefinition],
        startBlock: [findBlockMaths],
        inline: [readInlineMaths],
        startInline: [(source) => source.indexOf("$")],
      },
    });
    this.#tokenizer = tokenizer;
  }

  /**
   * @param {string} source
   * @param {marked.Token[]} tokens
   */
  blockTokens(source, tokens = []) {
    return this.#descend(source, tokens, Infinity, () => super.blockTokens(source, tokens));
  }

  /**
   * @param {string} source
   * @param {marked.Token[]} tokens
   */
  inlineTokens(source, tokens = []) {
    const lex = () => super.inlineTokens(source, tokens);
    return this.#descend(source, tokens, MAX_PARAGRAPH_CHARACTERS, lex);
  }

  /**
   * Calls `lex` to add the tokens of `source` to `tokens`. Past a limit, adds it as text instead.
   * @param {string} source
   * @param {marked.Token[]} tokens
   * @param {number} maxLength
   * @param {() => void} lex
   */
  #descend(source, tokens, maxLength, lex) {
    if (this.#tokenizer.depth++ < MAX_DEPTH && source.length <= maxLength) lex();
    else tokens.push({ type: "text", raw: source });
    this.#tokenizer.depth--;
    return tokens;
  }
}

/**
 * Hides the tabs of fenced code. Those that indent a fence, or a list, keep their meaning.
 * @param {string} text
 */
function hideTabsInCode(text) {
  let fence = ""; // the open fence's backticks or tildes
  let indent = "";
  const lines = text.split(/\r\n?|\n/).map((line) => {
    const [, prefix, marks, rest] = /^([ \t>]*(?:\S{1,3} +)?)(`{3,}|~{3,})(.*)$/.exec(line) ?? [];
    if (!fence) {
      if (marks && !rest.includes("`")) [fence, indent] = [marks, prefix];
    } else if (marks?.startsWith(fence) && !rest.trim() && !/[^\s>]/.test(prefix)) {
      fence = "";
    } else {
      const kept = line.startsWith(indent) ? indent.length : 0;
      return line.slice(0, kept) + line.slice(kept).replaceAll("\t", HIDDEN_TAB);
    }
    return line;
  });
  return lines.join("\n");
}

/**
 * Returns the top-level blocks of `text`, which may be any prefix of an answer, and the number of
 * links that it defines.
 * @param {string} text
 */
function lexMarkdown(text) {
  const source = hideTabsInCode(text);
  // marked only recognises an unclosed code fence if the text ends in a newline.
  const tokens = new AnswerLexer().lex(source.endsWith("\n") ? source : `${source}\n`);
  const blocks = tokens.filter(({ type }) => type !== "space");
  return { blocks, definitions: Object.keys(tokens.links).length };
}
