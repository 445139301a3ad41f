import { GitFork } from "lucide-react";
import { type ReactNode, type SyntheticEvent, useState } from "react";
import { session } from "../data/session.ts";
import { signIn } from "../data/sign-in.ts";
import { useStore } from "../data/store.ts";
import { answersOf, Field } from "../ui/dialog.tsx";
import { Button, Loading, Problem } from "../ui/layout.tsx";
import { useTitle } from "../ui/url.ts";

export function SignIn(): ReactNode {
  const { pending, notice } = useStore(session);
  const [error, setError] = useState<unknown>();
  useTitle("Sign in");
  const submit = (event: SyntheticEvent<HTMLFormElement>): void => {
    event.preventDefault();
    signIn(answersOf(event.currentTarget).key ?? "").catch(setError);
  };
  return (
    <main className="sign-in">
      <form className="card" onSubmit={submit}>
        <h1 className="brand">
          <GitFork size={18} aria-hidden /> Sign in to aenv
        </h1>
        {pending && <Loading what="Signing in" />}
        {Boolean(error ?? notice) && <Problem error={error ?? notice} />}
        <Field
          label="API key"
          name="key"
          type="password"
          required
          autoFocus
          hint="The browser keeps a 12-hour session, and not the key."
        />
        <Button type="submit" tone="primary">
          Sign in
        </Button>
        <p className="muted">
          Or run <code>aenv console</code> for a link that signs you in.
        </p>
      </form>
    </main>
  );
}
