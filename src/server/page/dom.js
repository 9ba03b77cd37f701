// Helpers that make DOM nodes. A string given as a child becomes a text node: the page never
// parses text as HTML.

const byId = (id) => document.getElementById(id);

function element(tag, properties = {}, children = []) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of [children].flat()) node.append(child);
  return node;
}

function textButton(label, onclick) {
  return element("button", { type: "button", className: "small", onclick }, label);
}

function closeButton(label, onclick) {
  const icon = byId("send").firstElementChild.cloneNode(true);
  icon.firstElementChild.setAttribute("href", "#i-close");
  const button = element("button", { type: "button", className: "icon", onclick }, icon);
  button.setAttribute("aria-label", label);
  return button;
}

// Shows a notice above the messages, in place of an earlier one on the same topic.
function showNotice(topic, text, { role = "alert", actions = {} } = {}) {
  clearNotice(topic);
  const notice = element("div", { id: `notice-${topic}`, className: "notice" }, [
    element("span", {}, text),
    ...Object.entries(actions).map(([label, action]) => textButton(label, action)),
    closeButton("Dismiss", () => clearNotice(topic)),
  ]);
  notice.setAttribute("role", role);
  byId("notices").append(notice);
}

function clearNotice(topic) {
  byId(`notice-${topic}`)?.remove();
}

// Makes a Copy button. Pages served over plain HTTP from another machine have no
// navigator.clipboard, so they use execCommand.
function copyButton(getText) {
  const button = textButton("Copy", () => {
    const fill = (event) => {
      event.clipboardData.setData("text/plain", getText());
      event.preventDefault();
    };
    const done = (ok) => {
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
