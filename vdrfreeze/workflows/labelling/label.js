// Shows one pair at a time. The next appears only once the server has the last key on its disk,
// and keys are ignored until then, so that nobody grades a page unseen.
const element = (id) => document.getElementById(id);
const GRADES = ["none", "partial", "full"];
let view = null;
let page = null; // the view's own, or one that a search found
let isBusy = false;
let onSubmit = null;

async function call(path, action) {
  const request = action && { method: "POST", body: JSON.stringify(action) };
  const reply = await fetch(path, request).catch(() => null);
  if (!reply || reply.status === 404) {
    throw new Error("The server has stopped. Run `vdrfreeze label` again, and open its new address.");
  }
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

async function alone(work) {
  if (isBusy) return;
  document.body.ariaBusy = isBusy = true;
  try {
    await work();
    element("error").hidden = true;
  } catch (error) {
    element("error").textContent = error.message;
    element("error").hidden = false;
  }
  document.body.ariaBusy = isBusy = false;
}

async function showPage(shown) {
  page = null;
  element("name").textContent = shown ? shown.name : "";
  element("content").textContent = shown && !shown.has_image ? shown.text : "";
  if (shown?.has_image) {
    const image = new Image();
    image.alt = shown.name;
    image.src = `image/${view.task}/${shown.place}`;
    await image.decode().catch(() => {
      throw new Error("This page cannot be shown. Reload, or drop the question.");
    });
    element("content").replaceChildren(image);
  }
  page = shown;
  element("page").scrollTo(0, 0);
  element("page").focus();
}

async function show(next) {
  view = next;
  const pages = view.query === null ? "" : `, page ${Math.min(view.pages_done + 1, view.pages)} of ${view.pages} for this one`;
  element("progress").textContent = `${view.queries_done} of ${view.queries} questions done${pages}`;
  Object.assign(element("bar"), { max: view.queries, value: view.queries_done });
  element("question").textContent = view.query === null ? "All done. Stop the server, and score the systems again." : view.question;
  closeForm();
  await showPage(view.page);
}

function act(kind, more, done) {
  return alone(async () => {
    element("saved").textContent = "Not saved.";
    const next = await call("act", { kind, task: view.task, query: view.query ?? "", ...more });
    element("saved").textContent = `${done} Grades saved: ${next.grades}.`;
    await show(next);
  });
}

function openForm(purpose, words, submit) {
  element("purpose").textContent = `${purpose}, then Enter. Esc goes back.`;
  element("words").value = words;
  element("form").hidden = false;
  element("words").focus();
  onSubmit = submit;
}

function closeForm() {
  element("form").hidden = true;
  element("hits").replaceChildren();
}

function search(words) {
  return alone(async () => {
    const hits = await call(`search/${view.task}/${encodeURIComponent(words)}`);
    const buttons = hits.map((hit) => {
      const button = document.createElement("button");
      const snippet = document.createElement("small");
      snippet.textContent = hit.text.slice(0, 200);
      button.append(hit.name, snippet);
      button.onclick = () => alone(() => showPage(hit));
      return button;
    });
    element("hits").replaceChildren(...(buttons.length ? buttons : ["No page has these words."]));
    buttons[0]?.focus();
  });
}

function press(key) {
  if (key === "u") act("undo", {}, "Undone.");
  else if (key === "z") element("page").classList.toggle("zoomed");
  else if (!view || view.query === null) return false;
  else if (key === "x") act("drop", {}, "Dropped.");
  else if (key === "e") openForm("Reword it", view.question, (wording) => act("reword", { wording }, "Reworded."));
  else if (key === "/") openForm("Words, or a file's name and a page's number", "", search);
  else if (key === "escape") alone(() => show(view));
  else if (/^[012]$/.test(key) && page) act("grade", { page: page.place, grade: Number(key) }, `Graded ${GRADES[key]}.`);
  else return false;
  return true;
}

element("form").onsubmit = (event) => {
  event.preventDefault();
  onSubmit(element("words").value);
};
for (const button of document.querySelectorAll("[data-key]")) button.onclick = () => press(button.dataset.key);
document.onkeydown = (event) => {
  const isTyping = event.target === element("words") && event.key !== "Escape";
  if (isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (press(event.key.toLowerCase())) event.preventDefault();
};
alone(async () => show(await call("view")));
