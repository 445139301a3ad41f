/** An integer. */
export const word = "i64_fast";
/** An address. */
export const data = "ptr";
