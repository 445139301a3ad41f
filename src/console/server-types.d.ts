/** The routes' types bring the server's code along, which uses what Bun adds to the browser's own. */
interface ReadableStream {
  text(): Promise<string>;
}
