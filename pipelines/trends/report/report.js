// Only one page of rows and one chart exist at a time, however many alerts there are.
const PAGE = 15;
const { rows, template, changes, shared } = stored("alerts");
const element = (id) => document.getElementById(id);
let listed = [], first = 0, chosen = 0;

function choose(index) {
  chosen = index;
  element("topic").textContent = rows[index].cells[0];
  element("meaning").textContent = rows[index].meaning;
  const data = changes[index].map((change, at) => ({ ...template.data[at], ...change, ...shared[change.shared] }));
  draw("alert", { data, layout: structuredClone(template.layout) });
  for (const row of element("rows").children) row.ariaSelected = row.index === index;
}

function turnTo(start) {
  first = start;
  element("rows").replaceChildren();
  for (const index of listed.slice(first, first + PAGE)) {
    const row = Object.assign(element("rows").insertRow(), { index, tabIndex: 0, ariaSelected: index === chosen });
    for (const text of rows[index].cells) row.insertCell().textContent = text;
    row.onfocus = () => choose(index);
  }
  const last = Math.min(first + PAGE, listed.length);
  element("place").textContent = last ? `${first + 1} to ${last} of ${listed.length.toLocaleString("en")}` : "No match";
  element("previous").disabled = first === 0;
  element("next").disabled = last === listed.length;
}

function list() {
  const wanted = element("search").value.trim().replace(/^#/, "").toLowerCase();
  listed = [...rows.keys()].filter((index) => rows[index].cells[0].toLowerCase().includes(wanted));
  if (element("order").value === "time") listed.sort((a, b) => rows[b].time - rows[a].time);
  turnTo(0);
  if (listed.length) choose(listed[0]);
}

element("search").oninput = element("order").onchange = list;
element("previous").onclick = () => turnTo(first - PAGE);
element("next").onclick = () => turnTo(first + PAGE);
list();
