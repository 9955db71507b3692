const POLL_INTERVAL_MS = 500;

async function followBuild(log) {
  let position = log.dataset.position;
  for (;;) {
    await new Promise((resume) => setTimeout(resume, POLL_INTERVAL_MS * (document.hidden ? 10 : 1)));
    // The farm may be restarting, and the build goes on without it.
    const response = await fetch(`${log.dataset.news}?position=${position}`).catch(() => null);
    if (!response || response.status >= 500) continue;
    const news = response.ok ? await response.json() : { ended: true };
    if (news.ended) return location.reload();

    position = news.position;
    document.getElementById("news").innerHTML = news.html;
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 20;
    if (news.log) log.append(news.log);
    if (log.textContent.length > 2 * log.dataset.limit) log.textContent = log.textContent.slice(-log.dataset.limit);
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }
}

// Submit a form without reloading the page, since a reload would forget which files were chosen.
async function sendInPlace(event) {
  event.preventDefault();
  const form = event.target;
  const outcome = document.getElementById("outcome");
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  try {
    const response = await fetch(form.action, { method: "POST", body: new FormData(form) });
    if (response.redirected) return location.assign(response.url);
    if (response.headers.get("Content-Type") === "application/problem+json") throw Error((await response.json()).detail);
    const answer = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("outcome");
    if (!answer) throw Error(`The farm answered ${response.status} ${response.statusText}.`);
    outcome.replaceChildren(...answer.childNodes);
  } catch (error) {
    const textContent = error instanceof TypeError ? "The form could not be sent. Try again." : error.message;
    outcome.replaceChildren(Object.assign(document.createElement("p"), { className: "alert", role: "alert", textContent }));
  } finally {
    form.ariaBusy = null;
  }
  outcome.focus();
}

async function copyCommand({ target: button }) {
  await navigator.clipboard.writeText(button.previousElementSibling.textContent);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

const log = document.getElementById("log");
if (log) log.scrollTop = log.scrollHeight;
if (log?.dataset.news) followBuild(log);
document.querySelector("form[data-in-place]")?.addEventListener("submit", sendInPlace);
for (const button of navigator.clipboard ? document.querySelectorAll("[data-copy]") : []) {
  button.hidden = false;
  button.addEventListener("click", copyCommand);
}
