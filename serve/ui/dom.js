// Making and updating elements. A string only ever becomes a text node or an attribute's value.

const HANDLERS = ["onclick", "onsubmit", "onchange", "ontoggle"];

export const h = (tag, attributes, ...content) =>
  build(document.createElement(tag), attributes, content);

export const svg = (tag, attributes, ...content) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);

/**
 * Makes an element hold this content, changing only what differs, so that focus, scrolling and
 * half-typed text outlive a refresh. Children pair up by `data-key`, or else by tag and order.
 */
export function show(parent, ...content) {
  const present = Map.groupBy([...parent.childNodes].reverse(), identity);
  const wanted = nodes(content).map((node) => {
    const old = present.get(identity(node))?.pop();
    return old ? update(old, node) : node;
  });
  for (const unused of present.values()) for (const node of unused) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key}`;

const isAbsent = (value) => value === null || value === undefined || value === false;

const nodes = (content) =>
  content
    .flat(Infinity)
    .filter((it) => !isAbsent(it) && it !== "")
    .map((it) => (it instanceof Node ? it : new Text(it)));

function build(element, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (!isAbsent(value)) set(element, name, value === true ? "" : value);
  }
  for (const node of nodes(content)) element.append(node);
  return element;
}

function set(element, name, value) {
  if (HANDLERS.includes(name)) element[name] = value;
  else if (name === "style")
    element.style.cssText = value; // the policy forbids the attribute
  else element.setAttribute(name, value);
}

function update(old, node) {
  if (old instanceof Text) {
    if (old.data !== node.data) old.data = node.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) set(old, name, value);
  }
  for (const name of HANDLERS) old[name] = node[name];
  show(old, [...node.childNodes]);
  return old;
}
