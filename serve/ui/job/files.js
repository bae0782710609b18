// A job's files. They are fetched when asked for, since the listing carries their contents.

import { download, get, jobPath } from "../api.js";
import { h, show } from "../dom.js";
import { button, complain, save } from "../widgets.js";

export function files(id) {
  const list = h("ul", {});
  const item = ([path, file]) => {
    const url = `${jobPath(id)}/files/${path.split("/").map(encodeURIComponent).join("/")}`;
    const fetchAndSave = async () => save(path.split("/").at(-1), await download(url));
    const origin = file.written_by ? "written by the job" : "came with the job";
    return h("li", { class: "row" }, button(path, fetchAndSave), h("small", {}, origin));
  };
  const load = async () => {
    const found = Object.entries(await get(`${jobPath(id)}/files`));
    show(list, found.length ? found.map(item) : h("li", { class: "muted" }, "It has none."));
  };
  const ontoggle = ({ target }) => target.open && load().catch(complain);
  return h("details", { class: "card files", ontoggle }, h("summary", {}, "Files"), list);
}
