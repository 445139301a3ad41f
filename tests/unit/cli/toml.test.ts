import { expect, test } from "bun:test";
import { parseToml } from "../../../src/base/toml.ts";

test("tolerates a BOM, CRLF, letter case and stray spaces, and leaves values alone", () => {
  const text = '\ufeff  URL =  "A b" \r\n\u00a0Api_Key="k"\u00a0\r\n[ Store ]\r\nKIND = [{ X = 1 }]\r\n';
  expect(parseToml(text, "f")).toEqual({ url: "A b", api_key: "k", store: { kind: [{ x: 1 }] } });
});

test("an error names the file and line, and not the secret on it", () => {
  const parse = () => parseToml('url = "x"\r\n\r\napi_key = secret\r\n', "/etc/f");
  expect(parse).toThrow(/^\/etc\/f, line 3: [^\n]*$/);
  expect(parse).not.toThrow(/secret/);
});

test("one key in two letter cases is an error", () => {
  expect(() => parseToml('url = "a"\nURL = "b"\n# URL = "c"', "f")).toThrow("f, line 2: URL is set twice");
});
