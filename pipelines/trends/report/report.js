// Only one page of rows and one alert's chart exist at a time, however many stories there are.
// Text from the dumps enters the page as text nodes alone, and never as HTML.
const PAGE = 12, CARDS = 3, CARD_POSTS = 2, TOPICS = 10;
const { stories, mark, template, looks, values, shared } = stored("news");
const element = (id) => document.getElementById(id);
const [detail, rows, search, order] = ["detail", "rows", "search", "order"].map(element);
const narrow = matchMedia("(max-width: 1000px)");
let listed = [], position = 0;

function make(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// Charts take no drags, so that a finger on one scrolls the page. Their keys are lists, which wrap.
function plot(id, { data, layout }) {
  const font = { family: getComputedStyle(document.body).fontFamily };
  for (const name in layout) if (/^[xy]axis/.test(name)) layout[name].fixedrange = true;
  element(id).style.height = `${layout.height}px`; // Plotly lets a chart that was redrawn collapse
  draw(id, { data, layout: { ...layout, font, margin: { ...layout.margin, r: 12 }, dragmode: false, showlegend: false } });
  const entries = data.filter((trace) => trace.name && trace.visible !== false).map((trace) => {
    const { color, width, dash } = trace.line ?? {}, fill = trace.fillcolor ?? trace.marker?.color;
    const stroke = { dot: "dotted", dash: "dashed" }[dash] ?? "solid";
    const style = fill ? `height: 10px; background: ${fill}` : `border-top: ${Math.ceil(width ?? 2)}px ${stroke} ${color}`;
    const name = trace.name.replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&");
    return make("li", {}, make("i", { style }), name);
  });
  element(id).nextElementSibling.replaceChildren(...entries);
}

function alertChart(index) {
  const own = values[index];
  const chart = JSON.parse(JSON.stringify(template), (_, value) => (value?.slot ? structuredClone(own[value.slot]) : value));
  chart.data.push(...own.past.map(([reference, x0], at) => ({ ...looks[at], ...shared[reference], x0 })));
  return chart;
}

function meta(story) {
  const tags = [story.state, story.verdict && `marked ${story.verdict}`].filter(Boolean);
  return [...tags.map((tag) => make("span", { className: `tag ${tag}` }, tag)), `${story.day}, ${story.time.slice(-5)}`];
}

function post([text, time, link]) {
  const anchor = make("a", { href: link, target: "_blank", rel: "noopener noreferrer" });
  anchor.append(anchor.hostname);
  return make("li", {}, make("bdi", {}, text), make("small", {}, `${time} `, link && anchor.hostname && anchor));
}

// The part that a card and the detail pane share.
function describe(place, story, posts) {
  const outlook = [["Outlook", story.forecast], [story.forecast ? "" : "Outlook", story.chance]];
  const facts = [["So far", story.size], ...outlook, ["Rose like", story.like]].filter(([, text]) => text);
  const bold = (text) => text.split(/^([\d,.]+(?:%| posts?))/).map((part, at) => (at % 2 ? make("b", {}, part) : part));
  place.querySelector(".meta").replaceChildren(...meta(story));
  place.querySelector(".facts").replaceChildren(...facts.flatMap(([name, text]) => [make("dt", {}, name), make("dd", {}, ...bold(text))]));
  place.querySelector(".posts").replaceChildren(...posts.map(post));
}

function card(story) {
  const made = element("card").content.firstElementChild.cloneNode(true);
  const others = story.posts.filter(([text]) => text !== story.title);
  describe(made, story, (others.length ? others : story.posts).slice(0, CARD_POSTS));
  Object.assign(made.querySelector("button"), { textContent: story.title, onclick: () => openStory(story) });
  const { posts, alert, range } = values[story.alerts[story.lead].chart];
  made.querySelector("figcaption bdi").textContent = story.alerts[story.lead].topic;
  const top = Math.max(...posts) || 1, bars = posts.findLastIndex((count) => count !== null) + 1;
  const [counts, line] = made.querySelectorAll("path");
  made.querySelector("svg").setAttribute("viewBox", `0 ${-top} ${bars + 0.2} ${top}`);
  counts.setAttribute("d", posts.map((count, at) => `M${at + 0.1} 0v${-count}h0.8V0z`).join(""));
  line.setAttribute("d", `M${(posts.length * (alert - range[0])) / (range[1] - range[0])} 0V${-top}`);
  return made;
}

function showAlerts(story, chosen, most = TOPICS) {
  const chips = story.alerts.flatMap((alert, at) => {
    if (at >= most && at !== chosen) return [];
    const chip = make("button", {}, make("bdi", {}, alert.topic), make("small", {}, alert.time));
    chip.onclick = () => {
      for (const other of chips) other.ariaPressed = other === chip;
      element("meaning").textContent = alert.text;
      plot("alert", alertChart(alert.chart));
    };
    return [Object.assign(chip, { at })];
  });
  const rest = story.alerts.length - chips.length, more = make("button", { className: "link" }, `${rest} more`);
  more.onclick = () => {
    showAlerts(story, chips.find((chip) => chip.ariaPressed === "true").at, Infinity);
    element("topics").children[most].focus();
  };
  element("topics").replaceChildren(...chips, ...(rest ? [more] : []));
  chips.find((chip) => chip.at === chosen).onclick();
}

function row(story, at) {
  const line = make("span", { className: "meta" }, ...meta(story), ...story.brief.map((part) => ` · ${part}`));
  const button = make("button", { className: "row" }, make("b", { dir: "auto" }, story.title), line);
  button.onclick = () => choose(at, true);
  return make("li", {}, button);
}

// The one way to change the list or the pane, so that the pane always shows the marked row.
function choose(at, takeFocus = false) {
  position = Math.max(0, Math.min(at, listed.length - 1));
  const story = listed[position], first = position - (position % PAGE), last = Math.min(first + PAGE, listed.length);
  element("aside").append(detail);
  rows.replaceChildren(...listed.slice(first, last).map((one, offset) => row(one, first + offset)));
  const [from, to, all] = [first + 1, last, listed.length].map((number) => number.toLocaleString("en"));
  element("place").textContent = story ? `${from} to ${to} of ${all}` : "No story matches.";
  element("previous").disabled = first === 0;
  element("next").disabled = last === listed.length;
  detail.hidden = !story;
  if (!story) return;

  const item = rows.children[position - first], button = item.firstChild;
  for (const other of rows.querySelectorAll(".row")) Object.assign(other, { ariaCurrent: other === button, tabIndex: other === button ? 0 : -1 });
  if (narrow.matches) item.append(detail);
  describe(detail, story, story.posts);
  detail.querySelector(".meta").append(` · story ${story.id}`);
  element("headline").textContent = story.title;
  element("marking").hidden = true;
  for (const verdict of detail.querySelectorAll(".verdict button")) verdict.ariaPressed = false;
  showAlerts(story, story.lead);
  if (!takeFocus) return;
  button.focus({ preventScroll: true });
  button.scrollIntoView({ block: narrow.matches ? "start" : "nearest" });
}

// Case and accents are ignored. Unicode gives the struck letters no decomposition, so they are listed.
const STRUCK = { Ø: "O", Ł: "L", Đ: "D", Æ: "AE", Œ: "OE", "’": "'" };
const fold = (text) =>
  text.normalize("NFKD").replace(/(?=\p{M})\p{Diacritic}/gu, "").toLowerCase().toUpperCase().replace(/[ØŁĐÆŒ’]/g, (letter) => STRUCK[letter]);
const searched = (story) =>
  (story.folded ??= fold([story.id, story.title, ...story.alerts.map((alert) => alert.topic), ...story.posts.map(([text]) => text)].join("\n")));

// The stories come with the largest forecast first, and sorting is stable.
const urgency = (story) => (story.state === "rising" ? 2 : story.state ? 1 : 0);
const day = (story) => (story.state ? `now ${urgency(story)}` : story.time.slice(0, 10)); // letters sort after digits
const ORDERS = { day, forecast: () => 0, time: (story) => story.time };
const sorted = (some, key) => some.slice().sort((a, b) => (key(a) < key(b)) - (key(a) > key(b)));

function list() {
  const words = fold(search.value).split(/\s+/).map((word) => word.replace(/^#/, "")).filter(Boolean);
  listed = sorted(stories.filter((story) => words.every((word) => searched(story).includes(word))), ORDERS[order.value]);
}

function openStory(story) {
  search.value = "";
  list();
  element("all").scrollIntoView();
  choose(listed.indexOf(story), true);
}

search.oninput = order.onchange = () => (list(), choose(0));
element("previous").onclick = () => choose(position - (position % PAGE) - PAGE, true);
element("next").onclick = () => choose(position - (position % PAGE) + PAGE, true);
narrow.onchange = () => choose(position);

rows.onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1, PageDown: PAGE, PageUp: -PAGE, End: Infinity, Home: -Infinity }[event.key];
  if (!step || !event.target.matches(".row")) return;
  event.preventDefault();
  choose(position + step, true);
};
search.onkeydown = (event) => {
  if (event.isComposing || !["ArrowDown", "Enter"].includes(event.key)) return;
  event.preventDefault();
  choose(position, true);
};
document.onkeydown = (event) => {
  if (event.key !== "/" || event.target === search || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  search.focus();
};

// A file cannot write to the run's folder, so a verdict is a command to run.
for (const button of detail.querySelectorAll(".verdict button")) {
  button.onclick = async () => {
    const [note, code] = element("marking").children;
    for (const other of detail.querySelectorAll(".verdict button")) other.ariaPressed = other === button;
    code.textContent = `${mark} ${listed[position].id} --${button.value}`;
    note.textContent = "To record that for the next fit, run this command:";
    element("marking").hidden = false;
    try {
      await navigator.clipboard.writeText(code.textContent);
      note.textContent = "To record that for the next fit, run this command. It is on your clipboard.";
    } catch {
      // The browser may refuse, and then the command is there to select.
    }
  };
}

const current = sorted(stories.filter(urgency), urgency);
element("calm").hidden = current.length > 0;
element("cards").append(...current.slice(0, CARDS).map(card));
Object.assign(element("more"), {
  hidden: current.length <= CARDS,
  textContent: `See all ${current.length.toLocaleString("en")} current stories`,
  onclick: () => ((order.value = "day"), openStory(current[CARDS])),
});
list();
choose(0);
for (const [id, chart] of Object.entries(stored("charts"))) plot(id, chart);
