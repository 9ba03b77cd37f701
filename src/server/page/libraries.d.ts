// The parts of marked 4, KaTeX, highlight.js and DOMPurify that the page uses.

declare namespace marked {
  // `raw` is a token's source. A `text` of marked's own is escaped for HTML, except in a code block.
  type Token = { raw: string } & (
    | { type: "space" | "hr" | "br" | "escape" }
    | { type: "text" | "paragraph"; tokens?: Token[] }
    | { type: "strong" | "em" | "del" | "blockquote"; tokens: Token[] }
    | { type: "heading"; depth: number; tokens: Token[] }
    | { type: "codespan"; text: string }
    | { type: "maths"; text: string; display: boolean } // from markdown_lexer.js
    | Code
    | Link
    | List
    | Table
  );
  interface Code {
    type: "code";
    text: string;
    lang?: string;
  }
  interface Link {
    type: "link" | "image";
    raw: string;
    href: string;
    title?: string | null;
    text: string;
    tokens?: Token[];
  }
  interface List {
    type: "list";
    ordered: boolean;
    start: number;
    items: { task: boolean; checked?: boolean; tokens: Token[] }[];
  }
  interface Table {
    type: "table";
    raw: string;
    align: ("left" | "center" | "right" | null)[];
    header: { tokens: Token[] }[];
    rows: { tokens: Token[] }[][];
  }
  interface Definition {
    raw: string;
    tag: string;
    href: string;
    title?: string;
  }

  // Each method reads one construct from the start of `source`, or returns nothing.
  class Tokenizer {
    lexer: Lexer;
    rules: { block: { table: RegExp } };
    code(source: string): Token | undefined;
    def(source: string): Definition | undefined;
    del(source: string): Token | undefined;
    emStrong(source: string, masked: string, previous: string): Token | undefined;
    escape(source: string): Token | undefined;
    lheading(source: string): Token | undefined;
    list(source: string): Token | undefined;
    table(source: string): Token | undefined;
  }

  type Rule = (this: { lexer: Lexer }, source: string, tokens: Token[]) => Token | undefined;
  // Returns where a Rule might next match in `source`, or -1.
  type Start = (source: string) => number;

  class Lexer {
    constructor(options: {
      gfm: boolean;
      tokenizer: Tokenizer;
      extensions: { block: Rule[]; startBlock: Start[]; inline: Rule[]; startInline: Start[] };
    });
    tokenizer: Tokenizer;
    tokens: Token[] & { links: Record<string, { href: string; title?: string }> };
    lex(source: string): Lexer["tokens"];
    inline(source: string): Token[];
    blockTokens(source: string, tokens?: Token[]): Token[];
    inlineTokens(source: string, tokens?: Token[]): Token[];
  }
}

declare namespace katex {
  function renderToString(
    source: string,
    options: { displayMode: boolean; strict: boolean; trust: boolean; maxSize: number },
  ): string;
}

declare namespace hljs {
  function getLanguage(name: string): object | undefined;
  function highlight(language: string, code: string, ignoreIllegal: boolean): { value: string };
}

declare namespace DOMPurify {
  function setConfig(config: {
    RETURN_DOM_FRAGMENT: true;
    USE_PROFILES: { mathMl: boolean };
    ADD_TAGS: string[];
    ADD_ATTR: string[];
    FORBID_ATTR: string[];
  }): void;
  function sanitize(html: string): DocumentFragment;
}
