"""Fast, accurate kernels for the mathematics of chapter 1 of Bishop's PRML."""

from fastprml._config import VERSION as __version__  # noqa: F401
from fastprml._config import show_config as show_config
from fastprml._run.threads import get_num_threads as get_num_threads
from fastprml._run.threads import set_num_threads as set_num_threads
from fastprml.decision import *  # noqa: F403
from fastprml.information import *  # noqa: F403
from fastprml.losses import *  # noqa: F403
from fastprml.polynomial import *  # noqa: F403
from fastprml.probability import *  # noqa: F403
from fastprml.storage import *  # noqa: F403
