// `npm run bench`: counts for arm64 if the first argument is `arm64`, and otherwise a timed race on this machine.
await import(process.argv[2] === 'arm64' ? './arm64.js' : './versus-llama-cpp.js');
