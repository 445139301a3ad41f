/** What the server and its clients agree on. It imports nothing, so the CLI can load it. */

/** The version of E2B's envd whose features aenv serves. The SDKs switch features on by it. */
export const ENVD_VERSION = "0.6.4";
export const ENVD_PORT = 49983;
/** On the answer to `GET /health`: the server's own version. */
export const VERSION_HEADER = "x-aenv-version";
/** On a page of a list, unless it is the last: the `nextToken` of the next one. */
export const NEXT_TOKEN_HEADER = "x-next-token";
/** From a node that joins pages: it knows that a short one need not be the last. */
export const SHORT_PAGES_HEADER = "x-aenv-short-pages";
/** The nodes of a cluster whose part a list lacks. */
export const UNREACHED_HEADER = "x-aenv-unreached";
/** In that header, for a store that is down or is still being indexed. */
export const STORE = "store";
/** From a node that joins the answers of all: its ID. It applies an offset itself, and alone counts what every node has. */
export const GATHERER_HEADER = "x-aenv-gatherer";
