// In place of MkDocs' own search, which reads the hyphens of a flag as operators. This finds the words as they are typed.

const MOST_RESULTS = 40;
// What a reader may call a thing, and the manual's word for it.
const OUR_WORDS = new Map([["spreadsheet", "sheet"], ["excel", "xlsx"], ["hospital", "clinic"], ["color", "colour"]]);

// The sections that hold all the words. A word counts most in a heading, and then where it is dense.
function search(sections, query) {
  const words = (query.toLowerCase().match(/[^\s"`]+/g) ?? []).map((word) => word.replace(/(?<=\w{3})s$/, ""));
  const found = [];
  for (const section of words.length ? sections : []) {
    const [title, text] = [section.title.toLowerCase(), section.text.toLowerCase()];
    const spellings = words.map((word) => OUR_WORDS.get(word) ?? word);
    const scores = spellings.map((word) => 100 * title.includes(word) + (text.split(word).length - 1) / Math.log(text.length + 9));
    if (scores.includes(0)) continue;
    const start = Math.max(0, text.lastIndexOf(" ", text.indexOf(spellings[0]) - 60));
    const score = scores.reduce((sum, one) => sum + one);
    found.push({ ...section, score, excerpt: section.text.slice(start, start + 240) });
  }
  return found.sort((one, other) => other.score - one.score).slice(0, MOST_RESULTS);
}

async function startSearch(input, results) {
  const root = base_url.replace(/\/?$/, "/");
  const { docs } = await (await fetch(`${root}search/search_index.json`)).json();
  const pages = new Map(docs.map(({ location, title }) => [location, title]));
  const sections = docs.filter(({ location }) => location.includes("#"));
  input.oninput = () => {
    const found = search(sections, input.value);
    results.replaceChildren(found.length ? "" : "No results found");
    for (const { location, title, excerpt } of found) {
      const [article, heading, link, text] = ["article", "h3", "a", "p"].map((tag) => document.createElement(tag));
      link.href = root + location;
      link.textContent = [...new Set([pages.get(location.split("#")[0]), title])].join(": ");
      text.textContent = excerpt;
      heading.append(link);
      article.append(heading, text);
      results.append(article);
    }
  };
  input.value ||= new URLSearchParams(window.location.search).get("q") ?? "";
  input.oninput();
}

const searchInput = document.getElementById("mkdocs-search-query");
if (searchInput) startSearch(searchInput, document.getElementById("mkdocs-search-results"));
