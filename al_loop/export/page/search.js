// Entity search that ignores case, accents, character width and word order.

// Accents, Hebrew points and Arabic vowel marks. Other marks, as in Devanagari, spell the word.
const OPTIONAL_MARKS = /[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]/g;
// Characters that have no Unicode decomposition.
const REPLACEMENTS = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ð: "d", þ: "th", ħ: "h", ı: "i", ς: "σ", "’": "'" };
const REPLACED_CHARACTERS = new RegExp(`[${Object.keys(REPLACEMENTS).join("")}]`, "g");

function foldText(text) {
  return text
    .normalize("NFKD")
    .toLowerCase()
    .replace(OPTIONAL_MARKS, "")
    .replace(REPLACED_CHARACTERS, (character) => REPLACEMENTS[character]);
}

/** Give each node a `searchKey`: its folded name and aliases, each between two tabs. */
function indexNodes(nodes) {
  // One call for all names is several times faster than one each. No name contains a line break.
  const keys = foldText(nodes.map((node) => `\t${node.name}\t${node.aliases.join("\t")}\t`).join("\n")).split("\n");
  nodes.forEach((node, index) => (node.searchKey = keys[index]));
}

/** Return the nodes that contain every word of `query`: whole names, then word starts, then the rest. */
function searchNodes(nodes, query) {
  const words = foldText(query).split(/\s+/).filter(Boolean);
  if (!words.length) return nodes.filter((node) => node.degree);
  const phrase = words.join(" ");
  const [name, nameStart, wordStart] = [`\t${phrase}\t`, `\t${phrase}`, ` ${phrase}`];
  const ranks = [[], [], []];
  for (const node of nodes) {
    const key = node.searchKey;
    if (!words.every((word) => key.includes(word))) continue;
    ranks[key.includes(name) ? 0 : key.includes(nameStart) || key.includes(wordStart) ? 1 : 2].push(node);
  }
  return [].concat(...ranks);
}
