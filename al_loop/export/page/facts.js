// Renders facts as text: an edge's evidence, the table's rows, and the pagers of both.

const SOURCE_NAMES = { person: "Person", oracle: "LLM", model: "Model" };

const formatNodeHash = (node) => `#entity=${encodeURIComponent(node.id)}`;
const formatFact = (edge) => `${edge.head.name}, ${edge.relation}, ${edge.tail.name}`;
const renderEntityLink = (node) => h("a", { href: formatNodeHash(node) }, h("bdi", node.name));
const renderAuthor = (item) => [SOURCE_NAMES[item.source], " ", h("small", h("bdi", item.author))];

function renderLocation([name, page]) {
  return name && h("cite", h("bdi", name), page && `, page ${page}`);
}

function renderEvidenceItem(item) {
  const details = [renderLocation(item.location), `${formatPercent(item.confidence)} confidence`, renderAuthor(item)];
  const spans = details.filter(Boolean).map((detail) => h("span", detail));
  return h("li", renderSentence(JSON.parse(item.segmentsJson)), h("p.details", spans));
}

function renderFactTitle(edge) {
  return h("h2", renderEntityLink(edge.head), " ", h("span.tag", h("bdi", edge.relation), " →"), " ", renderEntityLink(edge.tail));
}

function renderFactRow(edge, selectEdge) {
  const [item] = edge.evidence;
  const label = `Show ${formatPlural(edge.evidence.length, "sentence")}`;
  const button = h("button.link", { type: "button", "aria-label": `${label}: ${formatFact(edge)}`, onclick: () => selectEdge(edge) }, label);
  return h(
    "tr",
    h("th", { scope: "row" }, renderEntityLink(edge.head)),
    h("td", h("span.tag", h("bdi", edge.relation))),
    h("td", renderEntityLink(edge.tail)),
    h("td", renderSentence(JSON.parse(item.segmentsJson)), h("p.details", renderLocation(item.location), edge.evidence.length > 1 && button)),
    h("td", formatPercent(item.confidence)),
    h("td", renderAuthor(item)),
  );
}

/** Fill `container` with a pager over `itemCount` items, and return the slice bounds of `pageIndex`. */
function renderPager(container, name, itemCount, pageSize, pageIndex, showPage) {
  const pageCount = Math.ceil(itemCount / pageSize);
  // aria-disabled, because a disabled button would lose the keyboard focus on the last page.
  const renderStep = (symbol, label, target) => {
    const isDisabled = target < 0 || target >= pageCount;
    const attributes = { type: "button", "aria-label": `${label} ${name}`, "aria-disabled": `${isDisabled}` };
    return h("button", { ...attributes, onclick: () => isDisabled || showPage(target) }, symbol);
  };
  const position = h("span.hint", `${formatCount(pageIndex + 1)} of ${formatCount(pageCount)}`);
  setChildren(container, pageCount > 1 && [position, renderStep("‹", "Previous", pageIndex - 1), renderStep("›", "Next", pageIndex + 1)]);
  return [pageIndex * pageSize, (pageIndex + 1) * pageSize];
}
