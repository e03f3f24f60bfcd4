// A click, Enter or Space enlarges a page's picture. Those, or Escape, close it again.
function toggle(event, wantsToOpen) {
  const open = document.querySelector(".enlarged");
  const picture = open ?? (wantsToOpen ? event.target.closest(".page i") : null);
  if (!picture) return;
  event.preventDefault();
  picture.setAttribute("aria-expanded", picture.classList.toggle("enlarged"));
}

document.addEventListener("click", (event) => toggle(event, true));
document.addEventListener("keydown", (event) => {
  if (["Enter", " ", "Escape"].includes(event.key)) toggle(event, event.key !== "Escape");
});
