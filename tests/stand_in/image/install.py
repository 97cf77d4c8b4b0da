"""Makes the stand-in image's libraries, and the records by which pip takes the builder's requirements as met."""

import re
import site
import subprocess
import tomllib
from pathlib import Path

PACKAGES = Path(site.getsitepackages()[0])
# Each of these is 0 on success. The compatibility library serves only the driver that the test names.
LIBRARIES = {
    "/usr/local/tensorrt/lib/libnvinfer.so.10": "int start(void) { return 0; }",
    "/opt/elsewhere/lib/libmoved.so.1": "int start(void) { return 0; }",
    "/usr/local/cuda/compat/lib.real/libcuda.so.1": (
        'char *getenv(const char *); int cuInit(int flags) { return getenv("OLD_DRIVER") ? 0 : 803; }'
    ),
}

for name, code in LIBRARIES.items():
    path = Path(name)
    path.parent.mkdir(parents=True)
    subprocess.run(["tcc", "-shared", "-soname", path.name, "-o", path, "-"], input=code, text=True, check=True)
folders = ":".join(str(Path(name).parent) for name in LIBRARIES)
Path("/etc/shinit_v2").write_text(f"echo Welcome\nexport LD_LIBRARY_PATH={folders}:$LD_LIBRARY_PATH\n")
PACKAGES.mkdir(parents=True, exist_ok=True)
(PACKAGES / "tensorrt.py").write_text("import ctypes\nctypes.CDLL('libnvinfer.so.10')\nctypes.CDLL('libmoved.so.1')\n")

project = tomllib.loads(Path("/tmp/pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in (*project["dependencies"], *extras["builder"], *extras["diffusion"]):
    name, version = re.match(r"([\w-]+)(?:[>=]=([\d.]+))?", requirement).groups("1")
    record = PACKAGES / f"{name.replace('-', '_')}-{version}.dist-info"
    record.mkdir(exist_ok=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
