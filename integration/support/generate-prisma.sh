#!/usr/bin/env bash
# Generates a client for each version of Prisma. It names no real engine, so that none is downloaded.
set -euo pipefail
cd "$(dirname "$0")/.."
export CHECKPOINT_DISABLE=1 PRISMA_SCHEMA_ENGINE_BINARY=/usr/bin/false PRISMA_QUERY_ENGINE_LIBRARY=/usr/bin/false

node_modules/.bin/prisma generate
for version in 5 6; do
  (cd "prisma/$version" && { [[ -d node_modules ]] || npm ci --no-audit; } && node_modules/.bin/prisma generate)
done

# Prisma 5 needs a query engine. Its npm package has one in WebAssembly, with a loader for bundlers only.
cat > generated/prisma-5/wasm-worker-loader.mjs <<'LOADER'
import { readFileSync } from "node:fs";
export default { default: new WebAssembly.Module(readFileSync(new URL("query_engine_bg.wasm", import.meta.url))) };
LOADER
