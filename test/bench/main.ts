// `npm run bench`: the first argument names a benchmark, and without one it is the timed race against llama.cpp.
const SCRIPTS: Record<string, string> = {
  arm64: './arm64.js',
  embed: './embeddings.js',
  image: './image.js',
  speech: './speech.js',
};
await import(SCRIPTS[process.argv[2]] ?? './versus-llama-cpp.js');
