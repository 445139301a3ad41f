// Bun's executables for the platforms that a release is compiled for.
export { fetchRuntimes as prepare } from "../../install/build/release-cli.ts";
