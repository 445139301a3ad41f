import { QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import { Router } from "wouter";
import { App } from "./app.tsx";
import { queries } from "./data/queries.ts";
import { redeemLink } from "./data/sign-in.ts";

addEventListener("hashchange", redeemLink);
void redeemLink();
createRoot(document.getElementById("root") as HTMLElement).render(
  <QueryClientProvider client={queries}>
    <Router base="/console">
      <App />
    </Router>
  </QueryClientProvider>,
);
