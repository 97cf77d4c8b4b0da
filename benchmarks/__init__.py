"""The benchmarks: `./dev bench NAME`. Each measures our work beside a peer, in the same run."""
