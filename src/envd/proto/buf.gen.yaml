# Run by `bun run generate:proto`, from the project's root.
version: v2
clean: true
inputs:
  - directory: src/envd/proto
plugins:
  - local: protoc-gen-es
    out: src/envd/gen
    opt: [target=ts, import_extension=ts]
