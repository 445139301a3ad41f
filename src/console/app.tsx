import { Box, Gauge, GitFork, Layers, LogOut, type LucideIcon, Moon, Sun, Users } from "lucide-react";
import { Component, type ReactNode, useEffect, useRef } from "react";
import { Link, Route, Switch, useLocation } from "wouter";
import { connection, followEvents } from "./data/events.ts";
import { fleet } from "./data/fleet.ts";
import { queries, useIdentity } from "./data/queries.ts";
import { endSession, session } from "./data/session.ts";
import { useStore } from "./data/store.ts";
import { Compare } from "./screens/lineage/compare.tsx";
import { Families, Tree } from "./screens/lineage/tree.tsx";
import { Overview } from "./screens/overview/overview.tsx";
import { Projects } from "./screens/projects/projects.tsx";
import { SandboxPage } from "./screens/sandbox/sandbox.tsx";
import { Sandboxes } from "./screens/sandboxes/list.tsx";
import { SignIn } from "./screens/sign-in.tsx";
import { Build } from "./screens/templates/build.tsx";
import { Catalog } from "./screens/templates/catalog.tsx";
import { TemplatePage } from "./screens/templates/template.tsx";
import { Dialogs, question } from "./ui/dialog.tsx";
import { Button, Empty, Page, Problem } from "./ui/layout.tsx";
import { Notices, notices } from "./ui/notices.tsx";
import { switchTheme, theme } from "./ui/theme.ts";

const SCREENS: [href: string, title: string, icon: LucideIcon, owns: RegExp][] = [
  ["/", "Overview", Gauge, /^\/$/],
  ["/sandboxes", "Sandboxes", Box, /^\/sandboxes/],
  ["/lineage", "Lineage", GitFork, /^\/(lineage|compare)/],
  ["/templates", "Templates", Layers, /^\/(templates|snapshots|volumes|builds)/],
  ["/projects", "Projects", Users, /^\/projects/],
];

/** After an upgrade, for one, the files that an open page has yet to load are gone. */
class Recovery extends Component<{ children: ReactNode }, { error?: unknown }> {
  override state: { error?: unknown } = {};

  static getDerivedStateFromError(error: unknown): { error: unknown } {
    return { error };
  }

  override render(): ReactNode {
    const { error } = this.state;
    return error ? <Problem error={error} retry={() => location.reload()} /> : this.props.children;
  }
}

function Sidebar(): ReactNode {
  const [[location], identity, isDark] = [useLocation(), useIdentity().data, useStore(theme) === "dark"];
  return (
    <header className="sidebar">
      <span className="brand">
        <GitFork size={18} aria-hidden /> aenv
      </span>
      <nav aria-label="Screens">
        {SCREENS.map(([href, title, Icon, owns]) => (
          <Link key={href} href={href} aria-current={owns.test(location) ? "page" : undefined}>
            <Icon size={15} aria-hidden /> {title}
          </Link>
        ))}
      </nav>
      <div className="account">
        <span className="who">
          {identity?.role === "server" ? "Server key" : identity?.key}
          <small>{identity && (identity.project ?? "All projects")}</small>
        </span>
        <Button icon={isDark ? Sun : Moon} label={isDark ? "Light theme" : "Dark theme"} onClick={switchTheme} />
        <Button icon={LogOut} label="Sign out" onClick={() => endSession()} />
      </div>
    </header>
  );
}

function Screens(): ReactNode {
  return (
    <Switch>
      <Route path="/" component={Overview} />
      <Route path="/sandboxes" component={Sandboxes} />
      <Route path="/sandboxes/:id/:tab?">{({ id, tab }) => <SandboxPage id={id} tab={tab} />}</Route>
      <Route path="/lineage" component={Families} />
      <Route path="/lineage/:id">{({ id }) => <Tree id={id} />}</Route>
      <Route path="/compare/:tab?">{({ tab }) => <Compare tab={tab} />}</Route>
      <Route path="/templates/:id">{({ id }) => <TemplatePage id={id} />}</Route>
      <Route path="/builds/:id/:buildId">{(params) => <Build params={params} />}</Route>
      <Route path={/^\/(?:templates|snapshots|volumes|builds)$/} component={Catalog} />
      <Route path="/projects" component={Projects} />
      <Page title="Not found">
        <Empty title="The console has no such page">
          <Link href="/">Go to the overview</Link>
        </Empty>
      </Page>
    </Switch>
  );
}

function Shell(): ReactNode {
  const [[location], isLost] = [useLocation(), useStore(connection) === "lost"];
  const main = useRef<HTMLElement>(null);
  const shown = useRef(location);
  // A link that leads away from its own screen takes the keyboard's place with it.
  useEffect(() => {
    if (shown.current !== location && document.activeElement === document.body) main.current?.focus();
    shown.current = location;
  }, [location]);
  useEffect(() => {
    const stop = new AbortController();
    void followEvents(stop.signal);
    // The next session may be another project's.
    return () => {
      stop.abort();
      fleet.clear();
      queries.clear();
      question.set(undefined);
      notices.set([]);
    };
  }, []);
  return (
    <div className="shell">
      <a className="skip" href="#main">
        Skip to the content
      </a>
      <Sidebar />
      <main ref={main} id="main" tabIndex={-1}>
        {isLost && (
          <div className="banner" role="alert">
            The server does not answer, and may be restarting. What you see may be out of date. Reconnecting…
          </div>
        )}
        <Recovery key={location.split("/", 3).join("/")}>
          <Screens />
        </Recovery>
      </main>
      <Dialogs />
      <Notices />
    </div>
  );
}

export function App(): ReactNode {
  const { token } = useStore(session);
  return token ? <Shell key={token} /> : <SignIn />;
}
