"""`python3 -m enginebuild_builder.engine.refit trtllm-build ARGUMENTS`: that command, for a refittable engine.

trtllm-build has no flag for refit, and overwrites the use_refit of a --build_config file just before it builds.
"""

import sys
from typing import Any

from tensorrt_llm.commands import build as command


def main() -> None:
    build = command.build

    def build_refittable(model: Any, build_config: Any) -> Any:
        build_config.use_refit = True
        return build(model, build_config)

    command.build = build_refittable
    del sys.argv[0]
    command.main()


if __name__ == "__main__":
    main()
