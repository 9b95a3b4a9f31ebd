// Client-side routing. The whole route is in the URL's fragment, so any view can be linked to.

export function currentRoute() {
  const [route, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [view, id] = route.split("/");
  return { view, id, query: Object.fromEntries(new URLSearchParams(query)) };
}

export function link(route, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${route}${given && `?${given}`}`;
}

/** Changes the URL without leaving the view. */
export function replaceUrl(route, query) {
  history.replaceState(null, "", link(route, query));
}
