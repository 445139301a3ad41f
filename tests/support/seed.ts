/** Makes, at the path that it is given, a home that has its template `base`. Copying that spares each test server a boot. */
import { sh } from "./host.ts";
import { allStored, startHost } from "./hosts.ts";

const server = await startHost({});
await allStored(server);
await server.stop();
await sh('cp -aT "$1" "$2"', server.home, process.argv[2]);
process.exit(0);
