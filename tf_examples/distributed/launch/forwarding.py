"""Which of this process's variables the ranks on other hosts get, where ssh starts them with almost none."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping

# The starts of the names, and the whole names, that are passed on without being asked for.
_PREFIXES = (
    # Python, TensorFlow and the C library.
    *("PYTHON", "TF_", "TFDS_", "KERAS_", "XLA_", "GRPC_", "MALLOC_", "LC_"),
    # Threads and CPU kernels.
    *("OMP_", "KMP_", "MKL_", "ONEDNN_", "DNNL_", "OPENBLAS_"),
    # Collectives and networks.
    *("HOROVOD_", "NCCL_", "HCCL_", "HCL_", "CCL_", "I_MPI_", "MPI4PY_", "FI_", "UCX_", "RDMA", "LIBFABRIC_"),
    # NVIDIA's and AMD's cards.
    *("CUDA_", "CUDNN_", "CUBLAS_", "NVIDIA_TF32_", "ROCM_", "ROCR_", "HIP_"),
    # Gaudi.
    *("HABANA", "GC_", "DATA_LOADER_AEON_", "MULTI_HLS_"),
    # Intel's cards.
    *("ITEX_", "ZE_", "ZES_", "OCL_", "SYCL_", "ONEAPI_"),
    # Checkpoints and loggers.
    *("HF_", "HUGGINGFACE_", "TOKENIZERS_", "WANDB_", "MLFLOW_"),
)
_NAMES = (
    *("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "CXX", "LANG", "XDG_CACHE_HOME", "NO_GCE_CHECK"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
)
# Each rank works this out for itself.
_OF_ONE_RANK = "TF_CONFIG"

_CREDENTIAL_NAME = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEY)(_|$)", re.I)
# A proxy is often written without its scheme, as USER:PASSWORD@HOST.
_URL_WITH_CREDENTIAL = re.compile(r"://[^/]*@|^[^/:]+:[^/]*@")


def forwarded_variables(asked_for: Iterable[str], env: Mapping[str, str] = os.environ) -> tuple[list[str], list[str]]:
    """Chooses the variables for other hosts. MPI sends them unencrypted, so a credential goes only if it is asked for.

    Args:
        asked_for: The names that go in any case.
        env: This process's variables.

    Returns:
        The names to pass on, and the names of the libraries' credentials that stay here.

    Example:
        forwarded_variables(["MINE"], {"HF_HOME": "/hub", "HF_TOKEN": "..."})  # ["HF_HOME", "MINE"], ["HF_TOKEN"]
    """
    usual = {name for name in env if name in _NAMES or name.startswith(_PREFIXES)}
    credentials = {name for name in usual if _CREDENTIAL_NAME.search(name) or _URL_WITH_CREDENTIAL.search(env[name])}
    forwarded = {*(usual - credentials), *asked_for} - {_OF_ONE_RANK}
    return sorted(forwarded), sorted(credentials - forwarded)
