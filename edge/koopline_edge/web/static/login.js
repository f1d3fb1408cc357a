// Who is at this page. A site with users asks for a name and a password, and one without for the daemon's token.

import { forgetCredential, get, keepCredential, post, Refused } from "./client.js";
import { byId, html } from "./dom.js";

/** A browser never sends the fragment to a server, and it is taken out of the address bar at once. */
export function takeTokenFromAddress() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return false;
  keepCredential(token);
  history.replaceState(null, "", location.pathname);
  return true;
}

export async function readSession() {
  try {
    return await get("session");
  } catch (error) {
    if (error.status !== 401) throw error;
    forgetCredential();
    return get("session");
  }
}

export const isLockedOut = (session) => session.has_users && !session.user;

export function askToLogIn(app) {
  const [dialog, form, hasUsers] = [byId("login"), byId("login-form"), app.session.has_users];
  if (dialog.open) return;
  byId("login-name").hidden = byId("login-cancel").hidden = true;
  byId(hasUsers ? "login-name" : "login-cancel").hidden = false;
  byId("login-hint").hidden = hasUsers;
  byId("login-secret").textContent = hasUsers ? "Password" : "Link or token";
  byId("login-error").textContent = "";
  byId("login-cancel").onclick = () => dialog.close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      app.session = await logIn(hasUsers, form.user.value, form.password.value);
    } catch (error) {
      forgetCredential();
      byId("login-error").textContent = error.message;
      return;
    }
    form.reset();
    dialog.close();
    app.navigate();
  };
  dialog.showModal();
}

async function logIn(hasUsers, user, password) {
  keepCredential(hasUsers ? (await post("login", { user, password })).session : password.trim().split("=").pop());
  const session = await readSession();
  if (!session.user) throw new Refused(401, "That is not this daemon's token.");
  return session;
}

export function accountButton(app) {
  const { user, has_users: hasUsers } = app.session;
  if (!user) return html("button.quiet", { onclick: () => askToLogIn(app) }, "Log in");
  const logOut = () => {
    forgetCredential();
    location.reload();
  };
  return html("button.quiet", { onclick: logOut }, hasUsers ? `Log out ${user}` : "Log out");
}
