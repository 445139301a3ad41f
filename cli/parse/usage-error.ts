/** The command line is wrong, as opposed to the command having failed. The exit code is 2. */
export class UsageError extends Error {}
