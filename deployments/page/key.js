// The API key: asked for when the server wants one, and kept for this tab.

import { byId } from "./dom.js";

const NAME = `skelter key ${location.pathname}`;

export function authorisation() {
  const key = sessionStorage.getItem(NAME);
  // A header holds bytes, and the server expects those of UTF-8.
  return key ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {};
}

/** Resolves to whether a key was given. */
export async function askForKey() {
  const dialog = byId("key");
  const input = dialog.querySelector("input");
  dialog.querySelector(".error").textContent = sessionStorage.getItem(NAME) ? "The server refused that key." : "";
  sessionStorage.removeItem(NAME);
  dialog.returnValue = input.value = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (dialog.returnValue) sessionStorage.setItem(NAME, input.value.trim());
  return Boolean(dialog.returnValue);
}
