// Sends the chosen files to /predict a few at a time, and keeps the answers in a table. Names only ever become text.

const { classes, model, columns, largestFile } = JSON.parse(document.body.dataset.settings);
const FILES_A_REQUEST = 10;
const BYTES_A_REQUEST = 32 * 2 ** 20;
const SECONDS_OF_SILENCE = 60;
const MOST_LISTED = 200;
// What an operating system leaves in a folder. Any other file gets a row, even if that only says that it is no image.
const SYSTEM_FILE = /^(\.DS_Store|Thumbs\.db|desktop\.ini|\._.*)$/i;
// Why sending pauses, by the status of the reply. Without a reply that is 0.
const PAUSES = {
  0: "The server cannot be reached. Check the connection, then press Retry.",
  401: "The server no longer takes your password. Save the table, then reload this page.",
  408: "The server took too long to answer. Press Retry, or ask whoever runs this page.",
  409: "The model has changed. The table holds only the earlier model's answers: save it, then reload this page.",
};

const byId = (id) => document.getElementById(id);
const body = document.querySelector("tbody");
const collator = new Intl.Collator(undefined, { numeric: true });

// An entry is {name, file, batch}, and in `rows` also has `answer` and `element`. It is in one of the three lists.
let rows = []; // in the order shown
let waiting = [];
let unsent = [];
let batches = 0;
let order = null; // {column, sign}
let work = new AbortController(); // Stop ends this one, and begins the next.
let listings = 0;
let isSending = false;

// The table

// A name could otherwise reverse the direction of its own text, and pose as another.
function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = String(text).replace(/[\u0000-\u001f\u202a-\u202e\u2066-\u2069]/g, "\ufffd");
  if (className) element.className = className;
  return element;
}

function numberText(value) {
  return Math.abs(value) >= 1000 ? value.toFixed(0) : value.toPrecision(4);
}

function fillPrediction(cell, { answer }) {
  const { prediction, unfamiliar, note, error } = answer;
  if (error) return add(cell, "p", error);
  const text = typeof prediction === "string" ? prediction || "(no label)" : numberText(prediction);
  const bold = add(cell, "b");
  for (const label of text.split(/(?<=\|)/)) add(bold, "bdi", label).after(document.createElement("wbr"));
  if (unfamiliar) add(cell, "p", "Unfamiliar: do not rely on it.", "warning");
  if (unfamiliar === null) add(cell, "p", "Not checked for being unfamiliar.", "muted");
  if (note) add(cell, "p", note);
}

function fillProbability(cell, { answer }) {
  if (answer.error) return;
  for (const { name, probability, threshold, text } of answer.grounds) {
    const line = add(cell, "p");
    add(line, "bdi", name);
    line.append(` ${text}`);
    const gauge = add(cell, "div", "", threshold === null ? "gauge" : "gauge cut");
    gauge.style.setProperty("--probability", `${100 * probability}%`);
    gauge.style.setProperty("--threshold", `${100 * threshold}%`);
  }
  if (classes.length <= 2) return;
  const others = add(cell, "details", "", "muted");
  add(others, "summary", "All probabilities");
  const fillOthers = () => {
    const sorted = Object.entries(answer.probabilities).sort((one, other) => other[1] - one[1]);
    for (const [name, value] of sorted.slice(0, MOST_LISTED)) add(others, "p", `${(100 * value).toFixed(1)}% ${name}`);
  };
  others.addEventListener("toggle", fillOthers, { once: true });
}

const shown = [
  { title: "Batch", value: (row) => row.batch, fill: (cell, row) => cell.append(row.batch) },
  { title: "File", value: (row) => row.name, fill: (cell, row) => add(cell, "bdi", row.name) },
  { title: "Prediction", value: (row) => row.answer.prediction, fill: fillPrediction },
];
if (classes.length) {
  shown.push({ title: "Probability", value: (row) => row.answer.grounds?.[0].probability ?? null, fill: fillProbability });
}

for (const column of shown) {
  const cell = add(document.querySelector("thead tr"), "th", "", column.title.toLowerCase());
  add(cell, "button", column.title).onclick = () => {
    order = { column, sign: order?.column === column ? -order.sign : 1 };
    for (const other of cell.parentNode.children) other.removeAttribute("aria-sort");
    cell.setAttribute("aria-sort", order.sign > 0 ? "ascending" : "descending");
    for (const row of rows.sort(compare)) body.append(row.element);
  };
}

function compare(first, second) {
  const [one, other] = [order.column.value(first), order.column.value(second)];
  if (one === null || other === null) return (one === null) - (other === null); // Empty cells go last.
  return order.sign * (typeof one === "number" ? one - other : collator.compare(one, other));
}

function addRow(entry, answer) {
  const element = document.createElement("tr");
  const row = Object.assign(entry, { answer, element });
  element.className = answer.error ? "failed" : answer.unfamiliar ? "unfamiliar" : "";
  const picture = add(element, "td", "", "picture");
  if (answer.thumbnail) Object.assign(add(picture, "img"), { src: answer.thumbnail, alt: "" });
  for (const column of shown) column.fill(add(element, "td", "", column.title.toLowerCase()), row);
  const next = order ? rows.findIndex((other) => compare(row, other) < 0) : -1;
  body.insertBefore(element, rows[next]?.element ?? null);
  rows.splice(next < 0 ? rows.length : next, 0, row);
}

function failure(error) {
  return { prediction: null, probabilities: null, unfamiliar: null, note: null, error };
}

function counted(count) {
  return `${count} ${count === 1 ? "file" : "files"}`;
}

function say(message) {
  byId("message").textContent = message;
}

function showStatus() {
  const total = rows.length + waiting.length + unsent.length;
  const isBusy = waiting.length > 0 || listings > 0;
  const failed = rows.filter((row) => row.answer.error).length;
  const unfamiliar = rows.filter((row) => row.answer.unfamiliar).length;
  const words = [`Done: ${counted(total)}.`];
  if (isBusy || unsent.length) words[0] = `${isBusy ? "Working" : "Stopped"}: ${rows.length} of ${counted(total)}.`;
  if (unsent.length) words.push(`${unsent.length} not sent.`);
  if (unfamiliar) words.push(`${unfamiliar} unfamiliar.`);
  if (failed) words.push(`${failed} not classified.`);
  byId("status").textContent = words.join(" ");
  Object.assign(byId("progress"), { max: total || 1, value: rows.length, hidden: !isBusy });
  byId("stop").hidden = !isBusy;
  byId("filter").hidden = !(unfamiliar || failed);
  byId("results").hidden = total === 0 && !isBusy;
  byId("unsent").hidden = unsent.length === 0;
  const list = byId("unsent").querySelector("ul");
  list.replaceChildren();
  for (const { name, batch } of unsent.slice(0, MOST_LISTED)) add(list, "li", `Batch ${batch}: ${name}`);
  if (unsent.length > MOST_LISTED) add(list, "li", `${unsent.length - MOST_LISTED} more, which the saved table lists`);
}

// Sending

function nextGroup() {
  let [count, bytes] = [1, waiting[0].file.size];
  while (count < Math.min(FILES_A_REQUEST, waiting.length) && (bytes += waiting[count].file.size) <= BYTES_A_REQUEST) {
    count += 1;
  }
  return waiting.slice(0, count);
}

// Unlike `fetch`, this tells how an upload proceeds, so that a slow one is not taken for a silent server.
function post(group, signal) {
  const [form, request] = [new FormData(), new XMLHttpRequest()];
  for (const { file } of group) form.append("files", file, file.name.slice(-100));
  return new Promise((done) => {
    let timer;
    const abort = () => request.abort();
    const wait = () => {
      clearTimeout(timer);
      timer = setTimeout(() => (done({ status: 408 }), abort()), 1000 * SECONDS_OF_SILENCE);
    };
    request.upload.onprogress = request.onprogress = wait;
    request.onloadend = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", abort);
      done({ status: request.status, answers: request.response?.predictions });
    };
    signal.addEventListener("abort", abort);
    // Unlike `location.href`, this address never holds a password.
    request.open("POST", new URL("predict", location.origin + location.pathname));
    request.setRequestHeader("visionmlp-model", model);
    request.responseType = "json";
    request.send(form);
    wait();
  });
}

async function isReadable(file) {
  return file.slice(0, 1).arrayBuffer().then(() => true, () => false);
}

// The entries stay in `waiting` until they have their rows, so that Stop and Save find them there.
async function send(group, signal) {
  const settle = (entry, answer) => {
    waiting.splice(waiting.indexOf(entry), 1);
    addRow(entry, answer);
  };
  if (group[0].file.size > largestFile) {
    return settle(group[0], failure(`This file is larger than the limit of ${largestFile / 2 ** 20} MiB.`));
  }
  const { status, answers } = await post(group, signal);
  const isMoved = status === 0 && (await Promise.all(group.map(({ file }) => isReadable(file)))).includes(false);
  if (signal.aborted) return;
  if (answers) return group.forEach((entry, index) => settle(entry, answers[index]));
  if (!isMoved && ![400, 413, 500].includes(status)) {
    // These go last, so that a file on which the server fails does not hold up every Retry.
    waiting = waiting.filter((entry) => !group.includes(entry)).concat(group);
    return pause(PAUSES[status] ?? PAUSES[0]);
  }
  if (group.length === 1) {
    const cause = isMoved ? "It was moved or changed after you chose it." : "The server could not handle it.";
    return settle(group[0], failure(cause));
  }
  for (const entry of group) {
    // One by one, so that the file at fault spoils no other.
    if (!signal.aborted && waiting.includes(entry)) await send([entry], signal);
  }
}

async function sendAll() {
  showStatus();
  if (isSending) return;
  isSending = true;
  while (waiting.length) {
    await send(nextGroup(), work.signal);
    showStatus();
  }
  isSending = false;
}

function pause(message) {
  [unsent, waiting] = [unsent.concat(waiting), []];
  say(message);
  showStatus();
}

function stop() {
  work.abort();
  work = new AbortController();
  pause(listings ? "Stopped while reading the last drop. None of its files was sent." : "");
}

// Choosing

async function hasSameContent(one, other) {
  if (one.size > largestFile || !(await isReadable(one))) return false;
  const [first, second] = [new Uint8Array(await one.arrayBuffer()), new Uint8Array(await other.arrayBuffer())];
  return first.every((byte, index) => byte === second[index]);
}

// One drop is one batch. A file that was given before gets no second row, and is sent only if it has not been.
async function take(listFiles) {
  const { signal } = work;
  const keyOf = ({ name, file }) => `${file?.size} ${file?.lastModified} ${name}`;
  say("");
  listings += 1;
  showStatus();
  const chosen = (await listFiles(signal)).filter(({ name }) => !SYSTEM_FILE.test(name.split("/").pop()));
  const earlier = new Map([...rows, ...waiting, ...unsent].map((entry) => [keyOf(entry), entry]));
  const [fresh, again] = [[], new Set()];
  for (const entry of chosen.sort((one, other) => collator.compare(one.name, other.name))) {
    const twin = entry.file && !signal.aborted && earlier.get(keyOf(entry));
    if (twin && (await hasSameContent(twin.file, entry.file).catch(() => false))) again.add(twin);
    else fresh.push(entry);
  }
  listings -= 1;
  if (signal.aborted) return showStatus();

  const answered = [...again].filter((entry) => entry.answer).length;
  if (answered) say(`Already in the table, and not added again: ${counted(answered)}.`);
  if (!chosen.length) say("There are no files in what you gave.");
  waiting = waiting.concat(unsent.filter((entry) => again.has(entry)));
  unsent = unsent.filter((entry) => !again.has(entry));
  const [first, lastBatchOf] = [batches + 1, new Map()];
  for (const entry of fresh) {
    entry.batch = (lastBatchOf.get(entry.name) ?? first - 1) + 1; // No batch holds a name twice.
    lastBatchOf.set(entry.name, entry.batch);
    batches = Math.max(batches, entry.batch);
    if (entry.file) waiting.push(entry);
    else addRow(entry, failure("The browser may not open it."));
  }
  sendAll();
}

async function filesIn(entry, signal) {
  const name = entry.fullPath.replace(/^\//, "");
  if (signal.aborted) return [];
  try {
    if (entry.isFile) return [{ name, file: await new Promise((done, fail) => entry.file(done, fail)) }];
    const reader = entry.createReader();
    const found = [];
    // A browser lists a folder a hundred entries at a time.
    for (let some; (some = await new Promise((done, fail) => reader.readEntries(done, fail))).length; ) {
      for (const inner of some) found.push(await filesIn(inner, signal));
    }
    return found.flat();
  } catch {
    return [{ name, file: null }];
  }
}

for (const kind of ["files", "folder"]) {
  const input = byId(kind);
  byId(`choose-${kind}`).onclick = () => input.click();
  input.oncancel = () => kind === "folder" && say("No folder with files in it was chosen.");
  input.onchange = () => {
    const files = [...input.files].map((file) => ({ name: file.webkitRelativePath || file.name, file }));
    input.value = "";
    take(() => files);
  };
}

// The whole page takes a drop. Otherwise a near miss would open the picture, and lose the table.
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  // The items can be asked only during the event.
  const dropped = [...event.dataTransfer.items]
    .filter((item) => item.kind === "file")
    .map((item) => ({ entry: item.webkitGetAsEntry(), file: item.getAsFile() }));
  take(async (signal) => {
    const found = [];
    for (const { entry, file } of dropped) {
      found.push(entry?.isDirectory ? await filesIn(entry, signal) : { name: file?.name ?? "", file });
    }
    return found.flat();
  });
};

// Saving and clearing

// As in the command's own CSV files, text that a spreadsheet would run as a formula gets a quote before it.
function csvCell(value) {
  if (typeof value !== "string") return value === null ? "" : String(Number(value));
  const isFormula = /^'*(?:[\t\r]|\s*[=+\-@])/.test(value) && !/^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$/.test(value);
  const text = isFormula ? `'${value}` : value;
  return /[",;\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

byId("save").onclick = () => {
  const lines = [[...columns, "note", "error", "batch"]];
  for (const { name, batch, answer = failure("Not sent.") } of [...rows, ...waiting, ...unsent]) {
    const probabilities = classes.map((one) => answer.probabilities?.[one] ?? null);
    lines.push([name, answer.prediction, ...probabilities, answer.unfamiliar, answer.note, answer.error, batch]);
  }
  // The mark at the start tells Excel that the text is UTF-8.
  const text = `\ufeff${lines.map((cells) => cells.map(csvCell).join(",")).join("\r\n")}\r\n`;
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  link.download = "predictions.csv";
  link.click();
};
byId("stop").onclick = stop;
byId("retry").onclick = () => {
  [waiting, unsent] = [waiting.concat(unsent), []];
  say("");
  sendAll();
};
byId("forget").onclick = () => {
  unsent = [];
  say("");
  showStatus();
};
// A page is not told whether the browser has saved a download, so these two ask even after Save.
byId("clear").onclick = () => {
  if (rows.length && !confirm("Clear the table? Its answers are lost, unless you have the saved file.")) return;
  [rows, waiting, unsent, batches] = [[], [], [], 0];
  body.replaceChildren();
  byId("filter").querySelector("input").checked = false;
  stop();
};
window.onbeforeunload = (event) => {
  if (rows.length) event.preventDefault();
};
