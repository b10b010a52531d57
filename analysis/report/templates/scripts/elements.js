// Build elements. Text only ever reaches the page as text nodes.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== false) node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

const element = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

const shape = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const number = (value) =>
  value === null ? "–" : value.toLocaleString("en", { maximumSignificantDigits: 9 });

/** Show a message for a few seconds. */
function announce(status, text) {
  status.textContent = text;
  clearTimeout(status.timer);
  status.timer = setTimeout(() => { status.textContent = ""; }, 3000);
}

/** Put a text on the clipboard, and say whether that worked. Pages on plain HTTP lack the newer way. */
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    const [focused, field] = [document.activeElement, element("textarea", { style: "position: fixed; top: 0; opacity: 0" }, text)];
    document.body.append(field);
    field.select();
    const copied = document.execCommand("copy");
    field.remove();
    focused.focus({ preventScroll: true });
    return copied;
  }
}
