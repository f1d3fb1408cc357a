// Talks to the daemon. The credential is kept for this tab alone, and goes out in a header, never in a cookie.

const KEPT_AS = "koopline";

export class Refused extends Error {
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

export const keepCredential = (credential) => sessionStorage.setItem(KEPT_AS, credential);

export const forgetCredential = () => sessionStorage.removeItem(KEPT_AS);

async function request(address, body, seconds) {
  const credential = sessionStorage.getItem(KEPT_AS);
  const headers = {
    ...(credential && { Authorization: `Bearer ${encodeURIComponent(credential)}` }),
    ...(body && { "Content-Type": "application/json" }),
  };
  const options = { method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body) };
  let response, content;
  try {
    response = await fetch(`api/${address}`, { ...options, signal: AbortSignal.timeout(seconds * 1000) });
    content = await response.json();
  } catch {
    throw new Error("The daemon did not answer.");
  }
  if (!response.ok) throw new Refused(response.status, content.error);
  return content;
}

export const get = (name, query = {}, seconds = 5) =>
  request(`${name}?${new URLSearchParams(query)}`, undefined, seconds);

export const post = (name, body) => request(name, body, 30);
