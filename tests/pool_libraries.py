"""How to make each library work in parallel, and how to count the threads that really do."""

import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Library(NamedTuple):
    """Lines of Python. ``set_up`` makes the sessions and connections that ``work`` uses."""

    module: str
    pool: str
    knob: str
    set_up: str
    work: str
    own_count: str = ""  # with which a program asks for more threads itself


def onnx_model():
    import onnx.parser

    text = (
        '<ir_version: 9, opset_import: ["" : 17]> square (float[640,640] x) => (float[640,640] y)'
    )
    return onnx.parser.parse_model(text + "{ y = MatMul(x, x) }").SerializeToString()


TABLE = "x = np.random.default_rng(0).random((30_000, 24)); y = x[:, 0] * x[:, 1]"
SQUARE = "x = np.ones((640, 640), 'float32')"
LIBRARIES = {
    "onnxruntime": Library(
        "onnxruntime",
        "onnxruntime",
        "onnxruntime",
        f"{SQUARE}; session = onnxruntime.InferenceSession(onnx_model())",
        "session.run(None, {'x': x})",
        "options = onnxruntime.SessionOptions(); options.intra_op_num_threads = 3;"
        " onnxruntime.InferenceSession(onnx_model(), options)",
    ),
    "openvino": Library(
        "openvino",
        "openvino",
        "openvino",
        f"{SQUARE}; core = openvino.Core();"
        " graph = core.read_model(onnx_model());"
        " model = core.compile_model(graph, 'CPU', {'ENABLE_HYPER_THREADING': True})",
        "model(x)",
        "core.compile_model(core.read_model(onnx_model()), 'CPU', {'INFERENCE_NUM_THREADS': 2})",
    ),
    "opencv": Library(
        "cv2",
        "opencv",
        "opencv",
        "image = np.random.default_rng(0).integers(255, size=(800, 800, 3), dtype='uint8')",
        "cv2.bilateralFilter(image, 11, 40, 40)",
        "cv2.setNumThreads(3)",
    ),
    "numexpr": Library(
        "numexpr",
        "numexpr",
        "numexpr",
        "x = np.linspace(0, 1, 2_000_000)",
        "numexpr.evaluate('exp(x) * tanh(x)', {'x': x})",
        "numexpr.set_num_threads(3)",
    ),
    "pyarrow": Library(
        "pyarrow",
        "pyarrow",
        "arrow",
        "import pyarrow.csv; text = b'p,q\\n' + b'0.375,12.5\\n' * 1_500_000",
        "pyarrow.csv.read_csv(pyarrow.BufferReader(text))",
        "pyarrow.set_cpu_count(3)",
    ),
    "polars": Library(
        "polars",
        "polars",
        "polars",
        "frame = polars.DataFrame({'p': np.random.default_rng(0).random(1_000_000)})",
        "frame.sort('p')",
    ),
    "duckdb": Library(
        "duckdb",
        "duckdb",
        "duckdb",
        "database = duckdb.connect(); database.sql('CREATE TABLE t AS FROM range(2000000) r(n)')",
        "database.sql('SELECT max(cos(n)) FROM t').fetchall()",
        "duckdb.connect(config={'threads': 3})",
    ),
    "tokenizers": Library(
        "tokenizers",
        "rayon (tokenizers)",
        "rayon",
        "splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel({'x': 0}, 'x'));"
        " splitter.normalizer = tokenizers.normalizers.BertNormalizer()",
        "splitter.encode_batch(['Plain Text ' * 600] * 48)",
    ),
    "joblib": Library(
        "joblib",
        "joblib",
        "joblib",
        "import hashlib; data = bytes(8 << 20); digest = joblib.delayed(hashlib.sha512)",
        "joblib.Parallel(-1, prefer='threads')([digest(data)] * 40)",
        "joblib.Parallel(3, prefer='threads')([])",
    ),
    "dask": Library(
        "dask",
        "dask",
        "dask",
        "import hashlib; digest = dask.delayed(lambda n: hashlib.sha512(bytes(8 << 20)).digest())",
        "dask.compute(*map(digest, range(16)))",
        "dask.delayed(abs)(1).compute(num_workers=3)",
    ),
    "lightgbm": Library(
        "lightgbm",
        "lightgbm",
        "openmp",
        TABLE,
        "lightgbm.LGBMRegressor(n_estimators=3, num_leaves=4, n_jobs=-1, verbose=-1).fit(x, y)",
    ),
    "xgboost": Library(
        "xgboost",
        "xgboost",
        "openmp",
        TABLE,
        "xgboost.XGBRegressor(n_estimators=2, max_depth=2, n_jobs=-1).fit(x, y)",
        "xgboost.XGBRegressor(n_estimators=1, n_jobs=3).fit(x[:50], y[:50])",
    ),
}


def _clocks():
    clocks = {}
    for path in Path("/proc/self/task").iterdir():
        try:
            clocks[path.name] = int((path / "schedstat").read_text().split()[0]) / 1e9
        except OSError:
            continue
    return clocks


def working_threads(work):
    """How many threads shared the work. Those that ended meanwhile count as two."""
    work()
    time.sleep(0.15)
    before, started = _clocks(), time.process_time()
    while time.process_time() - started < 0.25:
        work()
    total = time.process_time() - started
    used = [seconds - before.get(thread, 0) for thread, seconds in _clocks().items()]
    ended = 2 if sum(used) < total / 2 else 0
    least = min(0.2, 0.4 / len(os.sched_getaffinity(0))) if ended else 0.12
    return max(ended + sum(each > least * total for each in used), 2 * (max(used) < 0.5 * total))


class Subject:
    """One library in a test's own process. It is imported at the first ``set_up``."""

    def __init__(self, name):
        self.library = LIBRARIES[name]
        self._names = {"onnx_model": onnx_model}

    def run(self, code):
        exec(code, self._names)

    def load(self):
        sys.modules["openvino_telemetry"] = None
        self.run(f"import numpy as np, {self.library.module}")

    def set_up(self):
        self.load()
        self.run(self.library.set_up)

    def work(self):
        self.run(self.library.work)

    def threads(self):
        """That work once it is set up anew."""
        self.set_up()
        return working_threads(self.work)

    def is_parallel(self):
        """On a busy machine one thread may get all of the work for a while."""
        return any(self.threads() > 1 for _ in range(8))
